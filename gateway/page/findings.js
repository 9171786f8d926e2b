// Findings as cards, in the server's order, which is worst first.

/** @import { Feed } from "./feed.js" */
/** @import { Finding, Findings, Gap, Subject, Verdict } from "./views.js" */
import { make, note, part, show } from "./dom.js";
import { caveat } from "./status.js";
import { address, between, count, moment, named, number, span, word } from "./words.js";

const MOST_LINKS = 6;

/** @param {Subject[]} subjects */
function links(subjects) {
  const all = subjects.map(named).flatMap(({ kind, key }) => (kind ? [{ kind, key }] : []));
  const link = (/** @type {(typeof all)[0]} */ { kind, key }) =>
    make("a", { href: address(kind, key) }, `${kind}/${key}`);
  const more =
    all.length > MOST_LINKS && make("span", {}, `and ${number(all.length - MOST_LINKS)} more`);
  return make("p", { class: "links" }, ...all.slice(0, MOST_LINKS).map(link), more);
}

/**
 * @param {Finding} finding
 * @param {string} now
 */
function card(finding, now) {
  const { since, remaining } = finding;
  const severity = word(finding.severity, "SEVERITY");
  return make(
    "article",
    { class: "finding", "data-severity": severity },
    make(
      "div",
      { class: "heading" },
      make("span", { class: "badge" }, severity),
      make("h3", {}, word(finding.reason, "FINDING_REASON")),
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
    links([finding.subject, ...finding.related]),
  );
}

/**
 * The gaps that may hide something.
 * @param {Gap[]} gaps
 */
export const unseen = (gaps) => gaps.filter((gap) => !gap.notServed);

/**
 * A card for each finding, then what could not be judged.
 * @param {Verdict} verdict
 */
export const cards = ({ findings, gaps, time }) => [
  ...findings.map((finding) => card(finding, time)),
  ...unseen(gaps).map((gap) =>
    note(`No ${gap.kind} was seen, so this cannot judge ${gap.consequence}.`),
  ),
];

/** @param {Feed<Findings>} feed */
export function showFindings(feed) {
  const { value } = feed;
  if (!value) {
    show(part("finding-counts"));
    return show(part("finding-list"), caveat(feed));
  }
  const { total, critical } = value.counts;
  const counts = `${number(critical)} critical · ${count(total - critical, "warning")}`;
  show(part("finding-counts"), total > 0 && counts);
  show(
    part("finding-list"),
    total === 0 &&
      note(unseen(value.gaps).length ? "No findings in what could be seen." : "No findings."),
    ...cards(value),
    total > value.findings.length &&
      note(`These are the worst ${value.findings.length}. “moorage audit” lists them all.`),
  );
}
