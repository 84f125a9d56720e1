// Answers to the audit's suspects and the retakes: kept in the browser, and saved as the table that a command reads.
for (const form of document.querySelectorAll("form.questions")) {
  const [header, ...rows] = stored(form.querySelector("script"));
  const column = Number(form.dataset.column), key = `voicespace ${form.dataset.key} ${form.dataset.file}`;
  const cards = [...form.querySelectorAll("li")];
  const rowsOf = card => card.dataset.rows.split(" ").map(k => rows[k]);
  const given = {};

  const tally = () => {
    const open = cards.filter(card => !["yes", "no"].includes(rowsOf(card)[0][column])).length;
    form.querySelector("output").value = `${cards.length - open} of ${cards.length} are decided.`;
  };
  const answer = (card, word) => {
    rowsOf(card).forEach(row => row[column] = word);
    card.querySelectorAll("input").forEach(input => input.checked = input.value === word);
  };
  const decide = (card, word) => {
    answer(card, given[card.dataset.rows] = word);
    tally();
    try {
      localStorage.setItem(key, JSON.stringify(given));
    } catch {
      form.querySelector("output").value += " This browser keeps nothing, so save before you leave.";
    }
  };

  try {
    Object.assign(given, JSON.parse(localStorage.getItem(key)));
  } catch {}  // Storage may be turned off. `decide` says so.
  for (const [k, card] of cards.entries()) {
    answer(card, given[card.dataset.rows] ?? rowsOf(card)[0][column]);
    card.addEventListener("change", event => decide(card, event.target.value));
    card.addEventListener("keydown", event => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      const word = {y: "yes", n: "no", m: "maybe"}[event.key.toLowerCase()];
      if (word) {
        decide(card, word);
        (cards[k + 1] ?? form.querySelector(".save")).focus();
      } else card.querySelector(".pair").children[event.key - 1]?.click();
    });
  }
  tally();

  form.addEventListener("submit", event => event.preventDefault());
  form.querySelector(".save").addEventListener("click", () => {
    const quoted = cell => /[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell;
    const text = [header, ...rows].map(row => row.map(quoted).join(",") + "\n").join("");
    // Excel takes a file without a byte-order mark for the system's code page.
    const file = new Blob([/[^\0-\x7f]/.test(text) ? "\ufeff" : "", text], {type: "text/csv"});
    make("a", {href: URL.createObjectURL(file), download: form.dataset.file}).click();
  });
}
