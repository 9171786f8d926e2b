// The search box: a combobox whose choices open an object's chains.

/** @import { Matches } from "./views.js" */
import { find, make, part, show } from "./dom.js";
import { ask, Refusal } from "./feed.js";
import { filter } from "./filter.js";
import { plain } from "./status.js";
import { address, named, number } from "./words.js";

const input = find("#search", HTMLInputElement);

/** @type {{ kind: string, key: string }[]} */
let matches = [];
let chosen = 0;
let asking = new AbortController();
/** Settles once `matches` are those of the text in the box. */
let answered = Promise.resolve();

/** @param {boolean} isOpen */
function expand(isOpen) {
  part("results").hidden = !isOpen;
  input.ariaExpanded = String(isOpen);
  if (isOpen && matches.length) input.setAttribute("aria-activedescendant", `match-${chosen}`);
  else input.removeAttribute("aria-activedescendant");
}

function list() {
  const options = matches.map(({ kind, key }, index) =>
    make(
      "li",
      { id: `match-${index}`, role: "option", "aria-selected": String(index === chosen) },
      make("small", {}, kind),
      make("span", {}, key),
    ),
  );
  show(part("matches"), ...options);
  expand(document.activeElement === input);
  part("matches").children[chosen]?.scrollIntoView({ block: "nearest" });
}

/** @param {Matches} answer */
function remark({ matches, matchCount, stale }) {
  const rest = matchCount - matches.length;
  return [
    matchCount === 0 && "Nothing has that in its name. Pods without volumes are not kept. ",
    rest > 0 && `${number(rest)} more match. `,
    filter().has("namespace") && `Only namespace ${filter().get("namespace")} is searched. `,
    stale && "This may be out of date.",
  ];
}

async function search() {
  asking.abort();
  asking = new AbortController();
  const [{ signal }, text] = [asking, input.value.trim()];
  if (!text) {
    matches = [];
    return expand(false);
  }
  /** @type {{ value?: Matches } | Refusal} */
  const answer = await ask(`search?${new URLSearchParams({ text })}&${filter()}`, signal);
  if (signal.aborted) return;
  const found = answer instanceof Refusal ? undefined : answer.value;
  matches = (found?.matches ?? [])
    .map(named)
    .flatMap(({ kind, key }) => (kind ? [{ kind, key }] : []));
  chosen = 0;
  show(
    part("match-note"),
    ...(found ? remark(found) : []),
    answer instanceof Refusal && `Not known: ${plain(answer.message) ?? answer.message}`,
  );
  list();
}

/** @param {number} index */
function choose(index) {
  const match = matches[index];
  if (!match) return;
  expand(false);
  location.hash = address(match.kind, match.key);
}

/** @param {KeyboardEvent} event */
function steer(event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (step && matches.length) {
    chosen = (chosen + step + matches.length) % matches.length;
    list();
  } else if (event.key === "Enter") {
    void answered.then(() => choose(chosen));
  } else if (event.key === "Escape" && !part("results").hidden) {
    expand(false);
  } else return;
  event.preventDefault();
}

export function startSearch() {
  input.addEventListener("input", () => (answered = search()));
  input.addEventListener("keydown", steer);
  input.addEventListener("blur", () => expand(false));
  part("results").addEventListener("mousedown", (event) => {
    // The box would lose the focus, and close the list before the click.
    event.preventDefault();
    const option = event.target instanceof Element && event.target.closest("li");
    if (option) choose([...part("matches").children].indexOf(option));
  });
  document.addEventListener("keydown", (event) => {
    const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "checkbox";
    if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    input.select();
    input.focus();
  });
}
