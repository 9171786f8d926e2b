// A finding as a card, and the parts that other sections share with it.

/** @import { Child } from "./dom.js" */
/** @import { Finding, Gap } from "./views.js" */
import { make, note } from "./dom.js";
import { address, between, moment, named, number, span, word, workloadNamed } from "./words.js";

const MOST_LINKS = 6;

/**
 * An object's name, which leads to its panel if it has one.
 * @param {{ kind?: string, key: string }} object
 */
export const link = ({ kind, key }) =>
  kind ? make("a", { href: address(kind, key) }, `${kind}/${key}`) : make("span", {}, key);

/** @param {Finding} finding */
function links({ subject, related, relatedCount, workload, owner }) {
  const workloads = [owner, workload].flatMap((it) => (it ? [workloadNamed(it)] : []));
  const objects = [...workloads, ...[subject, ...related].map(named)].filter(({ kind }) => kind);
  const all = [...new Map(objects.map((it) => [`${it.kind}/${it.key}`, it])).values()];
  const rest = Math.max(0, all.length - MOST_LINKS) + Math.max(0, relatedCount - related.length);
  const more = rest > 0 && make("span", {}, `and ${number(rest)} more`);
  return (
    all.length > 0 && make("p", { class: "links" }, ...all.slice(0, MOST_LINKS).map(link), more)
  );
}

/** @param {Finding} finding */
export const severityOf = (finding) => word(finding.severity, "SEVERITY");

/** @param {{ reason: Finding["reason"] }} finding */
export const reasonOf = (finding) => word(finding.reason, "FINDING_REASON");

/**
 * @param {Finding} finding
 * @param {string} now
 * @param {Child[]} rest What ends the card, such as the findings of a cause.
 */
export function card(finding, now, ...rest) {
  const { since, remaining } = finding;
  return make(
    "article",
    { class: "finding", "data-severity": finding.ignored ? "Ignored" : severityOf(finding) },
    make(
      "div",
      { class: "heading" },
      make("span", { class: "badge" }, severityOf(finding), finding.ignored && ", ignored"),
      make("h3", {}, reasonOf(finding)),
      since &&
        make("time", { datetime: since, title: moment(since) }, `for ${between(since, now)}`),
    ),
    make("p", {}, finding.message),
    make(
      "p",
      { class: "quiet" },
      finding.outlookMessage,
      remaining && ` About ${span(parseFloat(remaining))} to go.`,
    ),
    make("p", { class: "quiet" }, make("b", {}, "Next: "), finding.nextStep),
    make("pre", { class: "command" }, finding.command),
    finding.ignoreError && make("p", { class: "doubt" }, finding.ignoreError),
    links(finding),
    ...rest,
  );
}

/**
 * Something that is shown on request.
 * @param {string} summary
 * @param {Child[]} children
 */
export const folded = (summary, ...children) =>
  make("details", {}, make("summary", {}, summary), ...children);

/**
 * The gaps that may hide something.
 * @param {Gap[]} gaps
 */
export const unseen = (gaps) => gaps.filter((gap) => !gap.notServed);

/**
 * What could not be judged.
 * @param {Gap[]} gaps
 */
export const gapNotes = (gaps) =>
  [...Map.groupBy(unseen(gaps), (gap) => gap.consequence)].map(([consequence, alike]) => {
    const kinds = alike.map((gap) => gap.kind).join(" or ");
    return note(`No ${kinds} was seen, so this cannot judge ${consequence}.`);
  });
