// The reader's answers to the audit's suspects and the retakes: kept in the browser, and saved as one table for `decide`.
const COLUMNS = ["apply", "action", "speaker", "to", "path", "prompt", "start", "end", "channel", "score", "why", "decided", "id", "answered"];
const decisions = stored(document.getElementById("decisions"));
const decidedAt = new Map(decisions.times.map(([speaker, nanoseconds]) => [speaker, Math.round(nanoseconds / 1e6)]));
const lastDecision = [...decidedAt.values()].reduce((a, b) => Math.max(a, b), 0);
const forms = document.querySelectorAll("form.questions");
// Each answer is stored under a key of its own, so that two tabs cannot overwrite each other's answers.
const questions = [...document.querySelectorAll("form.questions li")].map(card => {
  const rows = JSON.parse(card.dataset.rows);
  const about = rows.map(row => [row.action, row.id || [row.speaker, row.to, row.path]]);
  return {card, rows, decided: rows[0].decided, key: `voicespace ${decisions.workspace} ${about}`};
});
// The answers that the browser refused to store.
const unstored = new Map();

// Return the reader's answer and its time, unless a decision in the workspace is as new.
function ownAnswer({key, rows, decided}) {
  let own = unstored.get(key);
  try {
    own ??= JSON.parse(localStorage.getItem(key));
  } catch {}
  return own && (!decided || own.time > (decidedAt.get(rows[0].speaker) ?? lastDecision)) ? own : null;
}

function showAnswers() {
  let toSave = 0, open = 0;
  for (const question of questions) {
    const {card, decided} = question, own = ownAnswer(question), word = own?.word ?? decided;
    card.querySelectorAll("input").forEach(input => input.checked = input.value === word);
    card.classList.toggle("own", Boolean(own));
    card.querySelector(".whose").textContent = (own ? "Your answer, in this browser. " : "")
      + (decided ? `The decision in force is ${decided}.` : "Nothing is decided yet.");
    toSave += Boolean(own);
    open += !["yes", "no"].includes(word);
  }
  for (const form of forms) {
    form.querySelector(".save").disabled = !toSave;
    form.querySelector("output").value = `Your answers: ${toSave}. Still open: ${open} of ${questions.length}.`
      + (unstored.size ? " This browser keeps nothing, so save before you leave." : "");
  }
}

function answer({key}, word) {
  // An answer is newer than the decisions on its page, even if this machine's clock is behind.
  const own = {word, time: Math.max(Date.now(), lastDecision + 1)};
  try {
    localStorage.setItem(key, JSON.stringify(own));
    unstored.delete(key);
  } catch {
    unstored.set(key, own);
  }
  showAnswers();
}

function saveAnswers() {
  const rows = questions.flatMap(question => {
    const own = ownAnswer(question);
    return own ? question.rows.map(row => ({...row, apply: own.word, answered: new Date(own.time).toISOString()})) : [];
  });
  const quoted = (cell = "") => /[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
  const text = [COLUMNS, ...rows.map(row => COLUMNS.map(name => quoted(row[name])))].map(cells => cells.join(",") + "\n").join("");
  // Excel takes a file without a byte-order mark for the system's code page.
  const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], {type: "text/csv"});
  make("a", {href: URL.createObjectURL(file), download: "answers.csv"}).click();
}

for (const question of questions) {
  const {card} = question;
  // A click on the answer that is already marked also counts, as it renews that answer.
  card.addEventListener("click", ({target}) => target.matches("input") && answer(question, target.value));
  card.addEventListener("keydown", event => {
    if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
    const word = {y: "yes", n: "no", m: "maybe"}[event.key.toLowerCase()];
    if (word) {
      answer(question, word);
      (card.nextElementSibling ?? card.closest("form").querySelector(".save")).focus();
    } else card.querySelector(".pair").children[event.key - 1]?.click();
  });
}
for (const form of forms) {
  form.addEventListener("submit", event => event.preventDefault());
  form.querySelector(".save").addEventListener("click", saveAnswers);
}
addEventListener("storage", showAnswers);
// On going back, a browser may restore the radio buttons as they were.
addEventListener("pageshow", showAnswers);
showAnswers();
