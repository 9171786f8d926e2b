// Each failure of a node, with its failover, as a timeline.

/** @import { Feed } from "./feed.js" */
/** @import { Failure, Failures } from "./views.js" */
import { make, note, part, show } from "./dom.js";
import { caveat } from "./status.js";
import { address, between, count, moment, number, word } from "./words.js";

/**
 * The node may be Ready again, and still be writing to volumes that have moved.
 * @param {Failure["failover"]} failover
 */
function isHalted(failover) {
  return failover?.step === "FAILOVER_STEP_HALTED";
}

/**
 * What happened, in order of time.
 * @param {Failure} failure
 */
function events({ since, cause, failTime, endTime, phase, failover }) {
  const all = [{ time: since, label: word(cause, "CAUSE"), tone: "bad" }];
  if (failTime) all.push({ time: failTime, label: "Declared failed", tone: "bad" });
  if (failover?.proof) {
    const { time, voidReason } = failover.proof;
    all.push({ time, label: voidReason ? "Proof, now void" : "Proven off", tone: "step" });
  }
  for (const { step, time } of failover?.history ?? []) {
    all.push({ time, label: word(step, "FAILOVER_STEP"), tone: "step" });
  }
  const tone = isHalted(failover) ? "bad" : "good";
  if (endTime) all.push({ time: endTime, label: word(phase, "PHASE"), tone });
  return all.sort((one, other) => Date.parse(one.time) - Date.parse(other.time));
}

/** @param {Failure} failure */
function timeline(failure) {
  const { node, since, failover, endTime } = failure;
  const proof = failover?.proof;
  const badge = isHalted(failover) ? "Halted" : word(failure.phase, "PHASE");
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
    { class: "failure", "data-tone": endTime && !isHalted(failover) ? "good" : "bad" },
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
    failover?.message &&
      make("p", { class: "quiet" }, `${word(failover.step, "FAILOVER_STEP")}: ${failover.message}`),
  );
}

/** @param {Feed<Failures>} feed */
export function showFailovers(feed) {
  const { failures = [], total } = feed.value ?? {};
  show(
    part("failover-list"),
    make("div", {}, caveat(feed)),
    total === 0 && note("No failure of a node is on record."),
    ...failures.map(timeline),
    (total ?? 0) > failures.length &&
      note(
        `These are ${failures.length} of ${number(total ?? 0)}. “kubectl get nodefailures” lists them all.`,
      ),
  );
}
