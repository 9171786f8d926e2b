// The ways from a pod to a node, as a table.

/** @import { Chain, Enum, Why } from "./views.js" */
import { make, note } from "./dom.js";
import { troubleOf } from "./map.js";
import { address, number, word } from "./words.js";

const COLUMNS = ["Pod", "Claim", "PersistentVolume", "Attachment", "Node"];
/** The same on a narrow screen. */
const LABELS = COLUMNS.with(2, "Volume");
/**
 * The findings that name only nodes that are not Ready, or are gone.
 * @type {Enum[]}
 */
const OF_DOWN_NODES = ["FINDING_REASON_HELD_ON_FAILED_NODE", "FINDING_REASON_PINNED_TO_LOST_NODES"];

/**
 * @param {string} kind
 * @param {string} key
 */
function link(kind, key) {
  if (!key) return make("span", { class: "link absent" }, "none");
  const href = address(kind, key);
  return make(
    "a",
    { class: "link", href, "aria-current": String(href === location.hash) },
    make("span", {}, key),
  );
}

/** @param {Chain} chain */
function attachment({ state, volumeAttachment }) {
  if (state === undefined) return link("", "");
  const words = word(state, "ATTACH_STATE");
  return make(
    "span",
    { class: "link", "data-state": words },
    make("b", {}, words),
    volumeAttachment && make("small", { title: volumeAttachment }, volumeAttachment),
  );
}

/**
 * A node, marked if it is in trouble. Someone who may not see nodes has only the findings' word.
 * @param {string} name
 * @param {Why} why
 */
function node(name, { findings }) {
  const isDown = findings
    .flatMap(({ reason, related }) => (OF_DOWN_NODES.includes(reason) ? related : []))
    .some((it) => it.kind === "SUBJECT_KIND_NODE" && it.name === name);
  const [cell, trouble] = [link("node", name), troubleOf(name) ?? (isDown && "Down")];
  if (name && trouble) {
    cell.dataset.tone = "bad";
    cell.prepend(make("b", {}, trouble));
  }
  return cell;
}

/**
 * @param {Chain} chain
 * @param {Why} why
 */
function rows(chain, why) {
  const { error, persistentVolume, volume } = chain;
  const cells = [
    link("pod", chain.pod),
    link("pvc", chain.claim),
    volume && !persistentVolume
      ? make("span", { class: "link" }, volume)
      : link("pv", persistentVolume),
    attachment(chain),
    node(chain.node, why),
  ];
  const words = error && `${error.detach ? "Detach" : "Attach"} error: ${error.message}`;
  return [
    make(
      "tr",
      {},
      ...cells.map((cell, index) => make("td", { "data-label": LABELS[index] ?? "" }, cell)),
    ),
    words && make("tr", {}, make("td", { class: "error", colspan: "5" }, words)),
  ];
}

/** @param {Why} why */
export function chainTable(why) {
  const { chains, chainCount } = why;
  const head = make("tr", {}, ...COLUMNS.map((name) => make("th", { scope: "col" }, name)));
  return make(
    "div",
    { class: "chains" },
    make(
      "table",
      {},
      make("thead", {}, head),
      make("tbody", {}, ...chains.flatMap((chain) => rows(chain, why))),
    ),
    chainCount > chains.length && note(`These are ${chains.length} of ${number(chainCount)}.`),
  );
}
