// Zones and their nodes. A tile is made once and touched again only when its node changes, and each
// zone is one stop for the Tab key.

/** @import { Tile } from "./views.js" */
import { find, make, note, part, show } from "./dom.js";
import { address, count, number, printable, shorten } from "./words.js";

/** @typedef {{ element: HTMLElement, counts: HTMLElement, tiles: HTMLElement }} Zone */
/** @typedef {{ failed: Set<string>, halted: Set<string>, named: Set<string> }} Marks */

const TIGHT = 0.8;
/** The most nodes for which tiles are large enough for their names, and for which they are of medium size. */
const [MOST_LARGE, MOST_MEDIUM] = [60, 1000];
/** The looks that a zone counts, with their words. */
const TROUBLES = {
  halted: "halted",
  failed: "failed",
  unready: "not ready",
  full: "full",
  unknown: "not seen",
};
export const HALTED = "Failover halted";
const order = new Intl.Collator("en", { numeric: true }).compare;

const map = part("map");
const onlyTroubled = find("#troubled", HTMLInputElement);
/** @type {Map<string, HTMLElement>} */
let tiles = new Map();
/** @type {Map<string, Zone>} */
let zones = new Map();
/** @type {Map<string, string>} */
let troubles = new Map();

/**
 * What is wrong with a node, if it is down or must not be trusted.
 * @param {string} name
 */
export const troubleOf = (name) => troubles.get(name);

/**
 * @param {Tile} node
 * @param {Marks} marks
 */
function judge({ name, health, slots, volumes }, marks) {
  const share = slots ? (slots[1] > 0 ? slots[0] / slots[1] : 1) : 0;
  const use = slots
    ? `${slots[0]} of ${count(slots[1], "slot")}`
    : `${count(volumes, "volume")}, no known limit`;
  let [look, state] = [share >= 1 ? "full" : share >= TIGHT ? "tight" : "ready", "Ready"];
  if (health === "gone") [look, state] = ["failed", "Deleted"];
  else if (health === "unknown") [look, state] = ["unknown", "Not seen"];
  else if (health === "unready") {
    [look, state] = marks.failed.has(name) ? ["failed", "Failed"] : ["unready", "Not ready"];
  }
  // It may well be Ready, and writing to volumes that have moved.
  if (marks.halted.has(name)) [look, state] = ["halted", HALTED];
  const isNamed = marks.named.has(name);
  const label = printable(`${name}: ${state}, ${use}${isNamed ? ", in a finding" : ""}`);
  const brief = slots ? `${slots[0]}/${slots[1]}` : count(volumes, "volume");
  const caption = state === "Ready" ? brief : look === "halted" ? state : `${state} · ${brief}`;
  return { look, state, share, isNamed, label, brief: caption };
}

/**
 * @param {string} name
 * @param {ReturnType<typeof judge>} verdict
 * @param {string} caption Its name on the tile, which a small tile has none of.
 */
function paint(name, { look, share, isNamed, label, brief }, caption) {
  const tile =
    tiles.get(name) ?? make("a", { class: "tile", href: address("node", name), tabindex: "-1" });
  if (tile.ariaLabel !== label || (tile.firstChild?.textContent ?? "") !== caption) {
    tile.ariaLabel = label;
    tile.dataset.look = look;
    tile.toggleAttribute("data-named", isNamed);
    tile.style.setProperty("--fill", `${Math.round(100 * Math.min(share, 1))}%`);
    if (caption) show(tile, make("b", {}, caption), make("small", {}, brief));
    else tile.replaceChildren();
  }
  return tile;
}

/** @param {string} name */
function newZone(name) {
  const [title, counts] = [name || "No zone", make("span", { class: "quiet" })];
  const tiles = make("div", { class: "tiles", role: "group", "aria-label": title });
  const heading = make("div", { class: "heading" }, make("h3", {}, title), counts);
  return { element: make("div", { class: "zone" }, heading, tiles), counts, tiles };
}

/**
 * Gives `parent` these children. One that stays is not moved, as that would cost it the focus.
 * @param {HTMLElement} parent
 * @param {HTMLElement[]} children
 */
function arrange(parent, children) {
  const wanted = new Set(/** @type {Element[]} */ (children));
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** @param {{ verdict: { look: string } }[]} members */
function tally(members) {
  const counts = Object.entries(TROUBLES).flatMap(([look, words]) => {
    const amount = members.filter(({ verdict }) => verdict.look === look).length;
    return amount ? [`${number(amount)} ${words}`] : [];
  });
  return [count(members.length, "node"), ...counts].join(" · ");
}

/**
 * @param {Tile[] | undefined} nodes
 * @param {Marks} marks
 */
export function showMap(nodes, marks) {
  const all = (nodes ?? []).map((node) => ({ node, verdict: judge(node, marks) }));
  const isShown = (/** @type {(typeof all)[0]} */ { verdict }) =>
    !onlyTroubled.checked || verdict.isNamed || verdict.look in TROUBLES;
  const names = all.filter(isShown).map(({ node }) => node.name);
  const shown = names.length;
  const isDown = (/** @type {string} */ look) => ["halted", "failed", "unready"].includes(look);
  const down = all.filter(({ verdict }) => isDown(verdict.look));
  troubles = new Map(down.map(({ node, verdict }) => [node.name, verdict.state]));
  map.dataset.size = shown <= MOST_LARGE ? "large" : shown <= MOST_MEDIUM ? "medium" : "small";

  const [keptTiles, keptZones] = [new Map(), new Map()];
  const groups = [...Map.groupBy(all, ({ node }) => node.zone)];
  for (const [name, members] of groups.sort(([a], [b]) => Number(!a) - Number(!b) || order(a, b))) {
    const zone = zones.get(name) ?? newZone(name);
    const visible = members.filter(isShown).sort((a, b) => order(a.node.name, b.node.name));
    const painted = visible.map(({ node, verdict }) => {
      const tile = paint(node.name, verdict, shown <= MOST_LARGE ? shorten(node.name, names) : "");
      keptTiles.set(node.name, tile);
      return tile;
    });
    arrange(zone.tiles, painted);
    if (painted[0] && !zone.tiles.querySelector("[tabindex='0']")) painted[0].tabIndex = 0;
    show(zone.counts, tally(members));
    keptZones.set(name, zone);
  }
  [tiles, zones] = [keptTiles, keptZones];
  const elements = [...zones.values()].map((zone) => zone.element);
  arrange(map, nodes?.length === 0 ? [note("No node was seen.")] : elements);
  show(part("node-counts"), nodes && tally(all));
}

/** @param {Event} event */
const tileOf = ({ target }) => (target instanceof Element ? target.closest("a.tile") : null);

/** @param {KeyboardEvent} event */
function steer(event) {
  const tile = tileOf(event);
  if (!tile?.parentElement || event.altKey || event.metaKey) return;
  const row = [...tile.parentElement.children];
  const columns = getComputedStyle(tile.parentElement).gridTemplateColumns.split(" ").length;
  const at = row.indexOf(tile);
  const to = {
    ArrowLeft: at - 1,
    ArrowRight: at + 1,
    ArrowUp: at - columns,
    ArrowDown: at + columns,
    Home: 0,
    End: row.length - 1,
  }[event.key];
  if (to === undefined) return;
  event.preventDefault();
  const next = row[to];
  if (next instanceof HTMLElement) next.focus();
}

/** @param {Event} event */
function point(event) {
  const tile = tileOf(event);
  if (!(tile instanceof HTMLElement)) return;
  show(part("pointed"), tile.ariaLabel);
  if (event.type !== "focusin") return;
  tile.parentElement?.querySelector("[tabindex='0']")?.setAttribute("tabindex", "-1");
  tile.tabIndex = 0;
}

/** @param {() => void} redraw */
export function startMap(redraw) {
  onlyTroubled.addEventListener("change", redraw);
  map.addEventListener("keydown", steer);
  map.addEventListener("focusin", point);
  map.addEventListener("mouseover", point);
  for (const type of ["focusout", "mouseout"])
    map.addEventListener(type, () => show(part("pointed")));
}
