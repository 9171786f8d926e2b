// The findings: each cause once, and then the others a page at a time, worst first.

/** @import { Findings, Group } from "./views.js" */
import { card, gapNotes, link, reasonOf, unseen } from "./cards.js";
import { make, note, part, show } from "./dom.js";
import { Feed } from "./feed.js";
import { filter } from "./filter.js";
import { caveat } from "./status.js";
import { count, named, number, tally } from "./words.js";

/** The cause whose findings are listed, if one is. */
let cause = "";
/**
 * The tokens of the pages up to the one that is shown.
 * @type {string[]}
 */
let pages = [];
/** @type {() => void} */
let changed;
/** @type {Feed<Findings>} */
export let findings;

/**
 * @param {string} action
 * @param {string} value
 * @param {string} label
 */
const button = (action, value, label) =>
  make("button", { type: "button", name: action, value }, label);

/**
 * @param {Group} group
 * @param {string} now
 */
function causeCard({ parent, findingCount, criticalCount, examples }, now) {
  const example = (/** @type {Group["examples"][0]} */ it) =>
    make("li", {}, `${reasonOf(it)}: `, link(named(it.subject)));
  const where = filter().has("namespace") ? ` in ${filter().get("namespace")}` : "";
  return card(
    parent,
    now,
    make(
      "div",
      { class: "children" },
      make("b", {}, `${count(findingCount, "finding")}${where}`),
      make("span", { class: "quiet" }, tally(findingCount, criticalCount)),
      button("cause", parent.id, "List them all"),
      make("ul", {}, ...examples.map(example)),
    ),
  );
}

/**
 * What is said of an empty list. It is an all-clear only if nothing is left out or unseen.
 * @param {Findings} value
 */
function nothing({ namespaceUnseen, gaps, otherSeverityCount, ignoredCount, stale }) {
  const namespace = filter().get("namespace");
  if (cause) return "This cause has no such findings now.";
  if (namespaceUnseen)
    return `No claim and no pod with volumes was seen in namespace ${namespace}.`;
  if (otherSeverityCount + ignoredCount > 0) return "No findings match the filter.";
  const scope = unseen(gaps).length || stale ? " in what could be seen" : "";
  return `No findings${namespace ? ` in namespace ${namespace}` : ""}${scope}.`;
}

/** @param {Findings} value */
function pager({ nextPageToken }) {
  return (
    (pages.length > 0 || nextPageToken) &&
    make(
      "nav",
      { class: "pager", "aria-label": "Pages of findings" },
      pages.length > 0 && button("previous", "", "Previous"),
      make("span", { class: "quiet" }, `Page ${number(pages.length + 1)}`),
      nextPageToken && button("next", nextPageToken, "Next"),
    )
  );
}

function showFindings() {
  const { value } = findings;
  const parent = value?.parents.find((it) => it.id === cause);
  const back =
    cause &&
    make(
      "div",
      { class: "pager" },
      button("cause", "", "All causes"),
      parent && make("b", {}, `${reasonOf(parent)}: ${parent.subject.name}`),
    );
  if (!value) {
    show(part("finding-counts"));
    return show(part("finding-list"), back, caveat(findings));
  }
  const { findingCount, criticalCount, otherSeverityCount, ignoredCount, time } = value;
  const hidden = [
    otherSeverityCount > 0 && `${number(otherSeverityCount)} of another severity`,
    ignoredCount > 0 && filter().get("severity") !== "ignored" && `${number(ignoredCount)} ignored`,
  ].filter(Boolean);
  show(part("finding-counts"), findingCount > 0 && tally(findingCount, criticalCount));
  show(
    part("finding-list"),
    back,
    findingCount === 0 && note(nothing(value)),
    hidden.length > 0 && note(`Not shown: ${hidden.join(", and ")}.`),
    ...value.groups.map((group) => causeCard(group, time)),
    ...value.findings.map((finding) => card(finding, time)),
    pager(value),
    ...gapNotes(value.gaps),
  );
}

function follow() {
  const query = filter();
  if (cause) query.set("cause", cause);
  if (pages.length) query.set("page", pages.at(-1) ?? "");
  findings?.stop();
  findings = new Feed(`findings?${query}`, () => {
    showFindings();
    changed();
  });
  showFindings();
}

/** Starts again at the first page, as the filter has changed. */
export function refilterFindings() {
  pages = [];
  follow();
}

/** @param {() => void} onChange */
export function startFindings(onChange) {
  changed = onChange;
  part("finding-list").addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement)) return;
    if (target.name === "cause") [cause, pages] = [target.value, []];
    else if (target.name === "next") pages.push(target.value);
    else pages.pop();
    follow();
    part("findings").focus({ preventScroll: true });
    part("findings").scrollIntoView();
  });
  follow();
}
