// The findings that have cleared, a line each.

/** @import { Feed } from "./feed.js" */
/** @import { Finding, History, Recent } from "./views.js" */
import { link, reasonOf, severityOf } from "./cards.js";
import { make, note, part, show } from "./dom.js";
import { filter } from "./filter.js";
import { caveat } from "./status.js";
import { between, count, moment, named, number } from "./words.js";

/**
 * @param {Finding} finding
 * @param {string} now
 * @param {number} [children] How many findings it stands for, if it is a cause.
 */
function line(finding, now, children) {
  const { clearTime = now, message } = finding;
  const began = finding.since ?? finding.openTime;
  const lasted = began ? `, after ${between(began, clearTime)}` : "";
  const time = `cleared ${between(clearTime, now)} ago${lasted}`;
  return make(
    "details",
    { class: "cleared", "data-severity": severityOf(finding), "data-id": finding.id },
    make(
      "summary",
      { class: "heading" },
      make("span", { class: "badge" }, severityOf(finding)),
      make("b", {}, reasonOf(finding)),
      make("span", {}, named(finding.subject).key),
      children !== undefined && make("span", { class: "quiet" }, count(children, "finding")),
      make("time", { datetime: clearTime, title: moment(clearTime) }, time),
    ),
    make("p", { class: "quiet" }, message),
    named(finding.subject).kind && link(named(finding.subject)),
  );
}

/**
 * @param {History} history
 * @param {string} now
 */
export function clearedLines({ groups, cleared, clearedCount }, now) {
  const shown = groups.reduce((sum, group) => sum + group.findingCount, cleared.length);
  return [
    ...groups.map((group) => line(group.parent, now, group.findingCount)),
    ...cleared.map((finding) => line(finding, now)),
    clearedCount > shown &&
      note(`${number(clearedCount - shown)} more cleared. “moorage audit --since 24h” lists them.`),
  ];
}

/** @param {History} history */
const reach = ({ startTime, interruptions }) => [
  note(`Nothing is known of what cleared before ${moment(startTime)}.`),
  ...interruptions.map(({ startTime, endTime }) => {
    const until = endTime ? `to ${moment(endTime)}` : "on";
    return note(`From ${moment(startTime)} ${until}, not all of the cluster was seen.`);
  }),
];

/** @param {Feed<Recent>} feed */
export function showHistory(feed) {
  const { history, time = "" } = feed.value ?? {};
  show(
    part("history-list"),
    make("div", {}, caveat(feed)),
    feed.value && !history && note("A dump has no history."),
    history?.clearedCount === 0 &&
      note(`No finding ${filter().size ? "that matches the filter " : ""}has cleared.`),
    ...(history ? [...clearedLines(history, time), ...reach(history)] : []),
  );
}
