// The panel about the object that the address names: the answer of `moorage why`, or of a plan.

/** @import { Child } from "./dom.js" */
/** @import { Answer, Plan, Replica, Why } from "./views.js" */
import { card, folded, gapNotes, link, reasonOf, unseen } from "./cards.js";
import { chainTable } from "./chains.js";
import { make, note, part, show } from "./dom.js";
import { Feed } from "./feed.js";
import { clearedLines } from "./history.js";
import { HALTED, troubleOf } from "./map.js";
import { planAnswer } from "./plan.js";
import { caveat } from "./status.js";
import { address, count, named, number, word } from "./words.js";

/** More facts than this are folded, and so are more findings of one cause. */
const MOST_OPEN = 3;
const panel = part("detail");

/** @type {{ feed: Feed<Answer>, answer: () => Child[] } | undefined} */
let open;
/**
 * What had the focus before the panel took it.
 * @type {Element | null}
 */
let opener = null;

/**
 * @param {Why} why
 * @param {string} title
 * @param {boolean} isInDoubt
 */
function verdict({ verdict, verdictReasons, gaps, stale }, title, isInDoubt) {
  if (verdict === "VERDICT_CLEAR" && !stale && !isInDoubt) {
    const scope = unseen(gaps).length ? "In what could be seen, no" : "No";
    const words = `${scope} volume trouble holds up ${title}.`;
    return make("p", { class: "verdict", "data-tone": "good" }, words);
  }
  const lead = {
    VERDICT_OTHER_CAUSE: `What holds up ${title} is not a volume.`,
    VERDICT_GONE: `${title} no longer exists.`,
  }[verdict];
  const words = [lead ?? `Cannot tell whether a volume holds up ${title}.`, ...verdictReasons];
  return make("p", {}, words.join(" "));
}

/** @param {Replica} replica */
function replicaLine(replica) {
  const { subject, status, ready, verdict, severity } = replica;
  const isHeld = verdict === "VERDICT_FINDINGS";
  const isWell = ready && verdict === "VERDICT_CLEAR";
  const isBad = isHeld && word(severity, "SEVERITY") === "Critical";
  const why = isHeld ? reasonOf(replica) : replica.verdictReason;
  return make(
    "li",
    { "data-tone": isBad ? "bad" : isWell ? "good" : "warn" },
    make("span", { class: "badge" }, status),
    subject.name ? link(named(subject)) : make("span", {}, "a missing pod"),
    why && make("p", {}, why),
  );
}

/**
 * The findings, with each cause of many in place of its own.
 * @param {Why} why
 */
function cards({ findings, findingCount, parents, time }) {
  const byCause = Map.groupBy(findings, (finding) => finding.parentId || finding.id);
  const all = [...byCause].flatMap(([id, children]) => {
    const parent = parents.find((it) => it.id === id);
    const own = children.map((child) => card(child, time));
    if (!parent || own.length <= MOST_OPEN) return own;
    return [card(parent, time, folded(`${count(own.length, "finding")} here`, ...own))];
  });
  const rest = findingCount - findings.length;
  return [...all, rest > 0 && note(`${number(rest)} more are in the list of findings.`)];
}

/**
 * @param {Why} why
 * @param {string} kind
 * @param {string} key
 */
function whyAnswer(why, kind, key) {
  const { facts, replicas, replicaCount, history } = why;
  const isHalted = kind === "node" && troubleOf(key) === HALTED;
  const halted = "Its failover is halted, so its volumes may have two writers.";
  const rest = facts.slice(MOST_OPEN).map(note);
  return [
    isHalted && make("p", { class: "verdict", "data-tone": "bad" }, halted),
    make(
      "div",
      { class: "facts quiet" },
      facts.slice(0, MOST_OPEN).join(" "),
      rest.length > 0 && folded(count(rest.length, "more fact"), ...rest),
    ),
    kind !== "pod" &&
      replicas.length > 0 &&
      make("ul", { class: "pods" }, ...replicas.map(replicaLine)),
    replicaCount > replicas.length &&
      note(`These are the worst ${replicas.length} of ${number(replicaCount)} pods.`),
    why.chains.length > 0 && chainTable(why),
    why.findings.length === 0 && verdict(why, `${kind}/${key}`, isHalted),
    make("div", { class: "cards" }, ...cards(why), ...gapNotes(why.gaps)),
    history &&
      history.clearedCount > 0 &&
      make(
        "div",
        { class: "earlier" },
        make("h3", {}, "Cleared"),
        ...clearedLines(history, why.time),
      ),
  ];
}

/** Brings the open panel up to date. */
export function showDetail() {
  if (open) show(part("answer"), make("div", {}, caveat(open.feed)), ...open.answer());
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Opens, changes or closes the panel, as the address says. */
export function followAddress() {
  const [, kind, key] = /^#(\w+)\/(.+)$/s.exec(decoded(location.hash)) ?? [];
  open?.feed.stop();
  if (!panel.contains(document.activeElement)) opener = document.activeElement;
  panel.hidden = !kind;
  if (!kind || !key) {
    open = undefined;
    if (opener instanceof HTMLElement) opener.focus();
    return;
  }
  if (kind === "drain") {
    /** @type {Feed<Plan>} */
    const feed = new Feed(`plan?${new URLSearchParams({ node: key })}`, showDetail);
    open = { feed, answer: () => (feed.value ? planAnswer(feed.value) : []) };
  } else {
    /** @type {Feed<Why>} */
    const feed = new Feed(`why?${new URLSearchParams({ [kind]: key })}`, showDetail);
    open = { feed, answer: () => (feed.value ? whyAnswer(feed.value, kind, key) : []) };
  }
  show(part("detail-title"), kind === "drain" ? `Draining node/${key}` : `${kind}/${key}`);
  show(
    part("other-view"),
    kind === "node" && make("a", { href: address("drain", key) }, "What would a drain strand?"),
    kind === "drain" && make("a", { href: address("node", key) }, "Back to the node"),
  );
  show(part("answer"));
  showDetail();
  panel.focus({ preventScroll: true });
  panel.scrollIntoView();
}
