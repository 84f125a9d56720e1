// The map: pointing, searching and colouring.
const map = document.querySelector(".map svg");
if (map) {
  const data = stored(document.getElementById("points"));
  const dots = new Map([...map.querySelectorAll("[data-dot]")].map(dot => [dot.dataset.dot, dot]));
  const at = new Map(data.speakers.map((speaker, k) => [speaker, data.places[k]]));
  const everyone = data.speakers.map(speaker => people.get(speaker));
  const search = document.querySelector(".map input"), who = document.getElementById("who");
  let current = null;

  const show = (one, otherwise = "Nobody is pointed at.") => {
    current = one;
    if (one) describe(one, who);
    else who.replaceChildren(make("p", {className: "note"}, otherwise));
    const [x, y] = at.get(one?.speaker) ?? [-99, -99], centre = at.get(one?.reference);
    const cluster = centre ? everyone.filter(other => other.reference === one.reference) : [];
    map.querySelector(".ring").setAttribute("cx", x);
    map.querySelector(".ring").setAttribute("cy", y);
    map.querySelector(".lit").setAttribute("d", cluster.map(other => `M${at.get(other.speaker)}L${centre}`).join(""));
  };
  const play = () => toggle(current?.sound);
  show(null);

  // The nearest speaker, so that a finger need not hit a small dot.
  const nearest = event => {
    const {x, y} = new DOMPoint(event.clientX, event.clientY).matrixTransform(map.getScreenCTM().inverse());
    const away = one => Math.hypot(at.get(one.speaker)[0] - x, at.get(one.speaker)[1] - y);
    const best = everyone.reduce((a, b) => away(b) < away(a) ? b : a);
    return away(best) < 60 ? best : null;
  };
  // A search or a click holds its speaker, so that the pointer can cross the map to their card.
  let isHeld = false;
  map.addEventListener("pointermove", event => {
    const one = isHeld || search.value.trim() ? null : nearest(event);
    if (one && one !== current) show(one);
  });
  map.addEventListener("pointerenter", () => isHeld = false);
  map.addEventListener("click", event => {
    search.value = "";
    show(nearest(event));
    isHeld = Boolean(current);
    play();
  });

  const step = (among, by) => {
    const ahead = among.filter(one => by * (everyone.indexOf(one) - everyone.indexOf(current)) > 0);
    search.value = "";
    show((ahead.length ? ahead : among).at(by > 0 ? 0 : -1));
  };
  const chosen = everyone.filter(one => one.is_chosen);
  const keys = {
    ArrowRight: () => step(everyone, 1),
    ArrowLeft: () => step(everyone, -1),
    ArrowDown: () => step(chosen, 1),
    ArrowUp: () => step(chosen, -1),
    Enter: play,
    " ": play,
  };
  map.addEventListener("keydown", event => {
    if (event.key in keys) {
      event.preventDefault();
      keys[event.key]();
    }
  });

  search.addEventListener("input", () => {
    const typed = search.value.trim();
    show(people.get(typed) ?? byCaseless.get(caseless(typed)), typed ? `No speaker on this page is called ${typed}.` : undefined);
  });
  search.addEventListener("keydown", event => event.key === "Enter" && play());

  // Okabe and Ito's colours for words, and for numbers a scale from light to dark. Both suit colour blindness.
  const WORDS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442", "#882255"];
  const RARE = "#8d99a5", UNKNOWN = "#e3e7eb";
  const shade = share => `hsl(${50 + 220 * share} 70% ${62 - 37 * share}%)`;

  const colouring = values => {
    const known = values.filter(value => value !== null);
    if (typeof known[0] === "number") {
      // By rank, so that one extreme speaker does not leave all the others one colour.
      const levels = [...new Set(known)].sort((a, b) => a - b), last = levels.length - 1;
      const colours = new Map(levels.map((level, k) => [level, shade(k / (last || 1))]));
      const marks = new Set([0, 0.25, 0.5, 0.75, 1].map(share => levels[Math.round(share * last)]));
      return [colours, [...marks].map(level => [level, colours.get(level)])];
    }
    const count = word => known.filter(value => value === word).length;
    const words = [...new Set(known)].sort((a, b) => count(b) - count(a));
    const pairs = words.map((word, k) => [word, WORDS[k] ?? RARE]);
    return [new Map(pairs), pairs.length > WORDS.length ? [...pairs.slice(0, WORDS.length), ["others", RARE]] : pairs];
  };
  document.querySelector(".map select")?.addEventListener("change", event => {
    const values = data.colours[event.target.value], [colours, legend] = values ? colouring(values) : [null, []];
    data.speakers.forEach((speaker, k) => dots.get(speaker).style.fill = values ? colours.get(values[k]) ?? UNKNOWN : "");
    if (values?.includes(null)) legend.push(["unknown", UNKNOWN]);
    document.getElementById("legend").replaceChildren(
      ...legend.map(([label, colour]) => make("span", {}, make("span", {style: `color: ${colour}`}, "● "), label)),
    );
  });
}
