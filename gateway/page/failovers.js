// Each failure of a node, with its failover, as a timeline.

/** @import { Feed } from "./feed.js" */
/** @import { Failure, Failures } from "./views.js" */
import { folded } from "./cards.js";
import { make, note, part, show } from "./dom.js";
import { caveat } from "./status.js";
import { address, between, count, moment, number, word } from "./words.js";

/** A zone that is down has one for each of its nodes. */
const MOST_OPEN = 4;

/**
 * The node may be Ready again, and still be writing to volumes that have moved.
 * @param {Failure} failure
 */
const isHalted = ({ phase, failover }) =>
  phase === "PHASE_HALTED" || failover?.step === "FAILOVER_STEP_HALTED";

/**
 * What happened, in order of time.
 * @param {Failure} failure
 */
function events(failure) {
  const { since, cause, failTime, endTime, phase, failover } = failure;
  const all = [{ time: since, label: word(cause, "CAUSE"), tone: "bad" }];
  if (failTime) all.push({ time: failTime, label: "Declared failed", tone: "bad" });
  if (failover?.proof) {
    const { time, voidReason } = failover.proof;
    all.push({ time, label: voidReason ? "Proof, now void" : "Proven off", tone: "step" });
  }
  for (const { step, time } of failover?.history ?? []) {
    const tone = step === "FAILOVER_STEP_HALTED" ? "bad" : "step";
    all.push({ time, label: word(step, "FAILOVER_STEP"), tone });
  }
  if (endTime) {
    const isBack = phase === "PHASE_HALTED" || phase === "PHASE_RECOVERED";
    const label = isBack && isHalted(failure) ? "Ready again" : word(phase, "PHASE");
    all.push({ time: endTime, label, tone: isHalted(failure) ? "bad" : "good" });
  }
  return all.sort((one, other) => Date.parse(one.time) - Date.parse(other.time));
}

/** @param {Failure} failure */
function timeline(failure) {
  const { node, since, failover, endTime } = failure;
  const proof = failover?.proof;
  const badge = isHalted(failure) ? "Halted" : word(failure.phase, "PHASE");
  const steps = events(failure).map(({ time, label, tone }, index, all) =>
    make(
      "li",
      { "data-tone": tone },
      make("b", {}, label),
      make(
        "time",
        { datetime: time, title: moment(time) },
        index === 0 ? time.slice(11, 19) : `+${between(all[index - 1]?.time ?? since, time)}`,
      ),
    ),
  );
  return make(
    "article",
    { class: "failure", "data-tone": endTime && !isHalted(failure) ? "good" : "bad" },
    make(
      "div",
      { class: "heading" },
      make("span", { class: "badge" }, badge),
      make("h3", {}, make("a", { href: address("node", node) }, node)),
      failure.claims.length > 0 &&
        make("span", { class: "quiet" }, count(failure.claims.length, "claim")),
      make("time", { datetime: since }, moment(since)),
    ),
    make("ol", { class: "timeline" }, ...steps),
    proof &&
      make(
        "p",
        { class: "quiet" },
        `Proof: ${word(proof.source, "PROOF_SOURCE").toLowerCase()}`,
        proof.user && ` ${proof.user}`,
        proof.voidReason && `; void, as ${proof.voidReason}`,
      ),
    isHalted(failure) &&
      failover?.falseProof &&
      make("p", { class: "verdict" }, `The proof was false: ${failover.falseProof}`),
    failover?.message &&
      make("p", { class: "quiet" }, `${word(failover.step, "FAILOVER_STEP")}: ${failover.message}`),
  );
}

/** @param {Feed<Failures>} feed */
export function showFailovers(feed) {
  const { failures = [], total } = feed.value ?? {};
  const timelines = failures.map(timeline);
  const open = Math.max(MOST_OPEN, failures.filter(isHalted).length);
  show(
    part("failover-list"),
    make("div", {}, caveat(feed)),
    total === 0 && note("No failure of a node is on record."),
    ...timelines.slice(0, open),
    failures.length > open && folded(`${failures.length - open} more`, ...timelines.slice(open)),
    (total ?? 0) > failures.length &&
      note(
        `These are ${failures.length} of ${number(total ?? 0)}. “kubectl get nodefailures” lists them all.`,
      ),
  );
}
