"use strict";

// One clip plays at a time. Its button stops it again.
let playing = null;
const buttons = [...document.querySelectorAll("button.play")];

function toggle(button) {
  const was = playing;
  if (playing) {
    playing.querySelector("audio").pause();
    playing.setAttribute("aria-pressed", "false");
    playing = null;
  }
  if (button && button !== was) {
    const sound = button.querySelector("audio");
    playing = button;
    button.setAttribute("aria-pressed", "true");
    sound.currentTime = 0;
    sound.play().catch(() => {});  // A clip that cannot be loaded raises "error", below.
  }
}

for (const button of buttons) {
  const sound = button.querySelector("audio");
  button.addEventListener("click", () => toggle(button));
  sound.addEventListener("ended", () => toggle(null));
  sound.addEventListener("error", () => {
    toggle(null);
    document.getElementById("no-clips").hidden = false;
  });
}

const map = document.querySelector(".map svg");
if (map) {
  const points = JSON.parse(document.getElementById("points").textContent);
  const byName = new Map(points.map(point => [point.speaker, point]));
  const clipOf = new Map(buttons.filter(b => "speaker" in b.dataset).map(b => [b.dataset.speaker, b]));
  const ring = map.querySelector(".ring"), lit = map.querySelector(".lit");
  let current = null;

  const paragraph = (text, kind) => Object.assign(document.createElement("p"), {textContent: text, className: kind});

  const show = point => {
    if (!point || point === current) return;
    current = point;
    const centre = byName.get(point.reference) || point;
    const cluster = points.filter(other => other.reference === centre.speaker && other !== centre);
    const others = cluster.slice(0, 12).map(other => other.speaker).join(", ");
    const role = point.is_chosen
      ? `Chosen. Stands for ${point.stands_for}, themselves included` + (others ? `: ${others}` : "") + (cluster[12] ? "…" : ".")
      : point.reference ? `${point.reference} stands for them.` : "Nobody on the list stands for them.";
    const lines = [
      [point.speaker, "name"],
      [point.about, "note"],
      [role, ""],
      [point.reserves.length ? `Reserves: ${point.reserves.join(", ")}` : "", ""],
      [point.doubt && `Worth a listen: ${point.doubt}`, "why"],
      [clipOf.has(point.speaker) ? "Click, or press Enter, to play their clip." : "", "note"],
    ];
    document.getElementById("who").replaceChildren(...lines.filter(([text]) => text).map(line => paragraph(...line)));
    ring.setAttribute("cx", point.x);
    ring.setAttribute("cy", point.y);
    lit.setAttribute("d", cluster.map(other => `M${other.x} ${other.y}L${centre.x} ${centre.y}`).join(""));
  };

  // The nearest speaker, so that a finger need not hit a small dot.
  const nearest = event => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
    const away = point => Math.hypot(point.x - at.x, point.y - at.y);
    const best = points.reduce((a, b) => away(b) < away(a) ? b : a);
    return away(best) < 60 ? best : null;
  };

  const step = (among, by) => {
    const place = points.indexOf(current);
    const ahead = among.filter(point => by * (points.indexOf(point) - place) > 0);
    show((ahead.length ? ahead : among).at(by > 0 ? 0 : -1));
  };
  const chosen = points.filter(point => point.is_chosen);
  const play = () => toggle(current && clipOf.get(current.speaker));
  const keys = {
    ArrowRight: () => step(points, 1),
    ArrowLeft: () => step(points, -1),
    ArrowDown: () => step(chosen, 1),
    ArrowUp: () => step(chosen, -1),
    Enter: play,
    " ": play,
  };

  map.addEventListener("pointermove", event => show(nearest(event)));
  map.addEventListener("click", event => {
    if (nearest(event)) {
      show(nearest(event));
      play();
    }
  });
  map.addEventListener("keydown", event => {
    if (event.key in keys) {
      event.preventDefault();
      keys[event.key]();
    }
  });
  const search = document.querySelector(".map input");
  search.addEventListener("input", () => show(byName.get(search.value.trim())));
  search.addEventListener("keydown", event => event.key === "Enter" && play());
}
