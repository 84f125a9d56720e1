// Playing clips, and the card that any speaker's id opens.
"use strict";

const stored = element => JSON.parse(element.textContent);
const people = new Map(stored(document.getElementById("people")).map(one => [one.speaker, one]));
const sounds = [...document.querySelectorAll("#sounds audio")];
const lost = new Set();
let playing = null;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function markButtons() {
  for (const button of document.querySelectorAll("button.play")) {
    const sound = sounds[button.dataset.sound];
    button.setAttribute("aria-pressed", sound === playing);
    button.disabled = lost.has(sound);
  }
}

// One clip plays at a time. Asking for it again stops it.
function toggle(number) {
  const sound = sounds[number];
  playing?.pause();
  playing = sound && sound !== playing && !lost.has(sound) ? sound : null;
  if (playing) {
    playing.currentTime = 0;
    playing.play().catch(() => {});  // A clip that cannot be loaded raises "error", below.
  }
  markButtons();
}

for (const sound of sounds) {
  sound.addEventListener("ended", () => toggle(null));
  sound.addEventListener("error", () => {
    lost.add(sound);
    if (lost.has(sounds[0]) && lost.has(sounds.at(-1))) {
      sounds.forEach(each => lost.add(each));
      document.getElementById("no-clips").hidden = false;
    }
    if (lost.has(playing)) playing = null;
    markButtons();
  });
}
// If neither the first clip nor the last can be loaded, the page has come without its folder.
for (const sound of new Set(sounds.length ? [sounds[0], sounds.at(-1)] : [])) {
  sound.preload = "metadata";
  sound.load();
}

function playButton(one) {
  if (one.sound === null) return sounds.length ? make("span", {className: "mute", title: "No clip"}) : "";
  const button = make("button", {className: "play", type: "button", ariaLabel: `Play ${one.speaker}`});
  button.dataset.sound = one.sound;
  return button;
}

function named(speaker) {
  const link = make("a", {href: "#card"}, speaker);
  link.dataset.speaker = speaker;
  return people.has(speaker) ? make("span", {className: "person"}, link, playButton(people.get(speaker))) : speaker;
}

const places = new Map([...document.querySelectorAll("[data-place]")].map(card => [card.dataset.place, card.id]));

function describe(one, target) {
  const list = (words, ids) => ids.length ? [words, ...ids.slice(0, 12).flatMap(id => [" ", named(id)]), ids[12] ? " …" : ""] : [];
  const served = [...people.values()].filter(other => other.reference === one.speaker && other !== one);
  const lines = [
    ["name", make("span", {className: "person"}, one.speaker, playButton(one))],
    ["note", one.facts.join(" · ")],
    ["note", one.sound === null && sounds.length ? "The report has no clip of this speaker." : ""],
    ["", one.is_chosen ? `Chosen. Stands for ${one.stands_for}, themselves included.` : ""],
    ["", one.reference || one.in_population === null ? "" : one.in_population ? "Nobody stands for them." : "Not among those to represent."],
    ["", ...(one.reference && !one.is_chosen ? [named(one.reference), " stands for them."] : [])],
    ["", ...list("Nearest to them:", served.map(other => other.speaker))],
    ["", ...list("Reserves:", one.reserves)],
    ["", ...list(`Reserve for ${one.reserve_for.length} of the places:`, one.reserve_for)],
    ["why", one.doubt && `Worth a listen: ${one.doubt}`],
    ["", places.has(one.speaker) ? make("a", {href: `#${places.get(one.speaker)}`}, "Their place on the call sheet") : ""],
  ];
  const filled = lines.filter(([, ...parts]) => parts.some(Boolean));
  target.replaceChildren(...filled.map(([className, ...parts]) => make("p", {className}, ...parts)));
  markButtons();
}

const caseless = text => text.trim().normalize("NFKC").toLowerCase();
const byCaseless = new Map([...people.values()].map(one => [caseless(one.speaker), one]));

// The call sheet's search. An id finds that speaker's place, the places whose reserve they are, and who stands for them.
const finder = document.querySelector(".finder input");
function findPlaces() {
  const typed = caseless(finder.value), one = people.get(finder.value.trim()) ?? byCaseless.get(typed);
  // Other text is matched at the start of a word, so that "male" does not find "female".
  const words = text => ` ${caseless(text).replace(/[^\p{L}\p{N}]+/gu, " ")}`;
  const fits = place => one ? [one.speaker, one.reference, ...one.reserve_for].includes(place.speaker)
    : [place.speaker, ...place.reserves].some(id => caseless(id).includes(typed)) || place.facts.some(fact => words(fact).includes(words(typed)));
  const found = [...places].filter(([speaker, id]) => !(document.getElementById(id).hidden = !fits(people.get(speaker))));
  if (typed) found.forEach(([, id]) => document.getElementById(id).closest("details")?.setAttribute("open", ""));
  const served = one?.reference && !one.is_chosen ? ` ${one.speaker} is not selected: ${one.reference} stands for them.` : "";
  document.querySelector(".finder output").value = typed && `${found.length} of ${places.size} places.${served}`;
}
finder?.addEventListener("input", findPlaces);

const card = document.getElementById("card");
let opener = null;

function closeCard() {
  if (card.contains(document.activeElement)) opener?.focus({preventScroll: true});
  card.hidden = true;
}

document.addEventListener("click", event => {
  const target = event.target.closest("button.play, button.close, a[data-speaker], a[href^='#place-']");
  if (target?.matches(".play")) toggle(target.dataset.sound);
  else if (target?.matches("#no-clips .close")) target.parentElement.hidden = true;
  else if (target?.matches("[data-speaker]")) {
    event.preventDefault();
    if (!card.contains(target)) opener = target;
    describe(people.get(target.dataset.speaker), card.lastElementChild);
    card.hidden = false;
    card.focus();
  } else if (target) {
    closeCard();
    if (target.matches("a")) {
      finder.value = "";
      findPlaces();
    }
  }
});
document.addEventListener("keydown", event => event.key === "Escape" && closeCard());

// What is folded away on the screen belongs on paper.
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach(details => details.open = true);
});
addEventListener("afterprint", () => folded.forEach(details => details.open = false));
