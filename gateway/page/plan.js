// What draining a node would strand, with the answer of `moorage plan drain`.

/** @import { Plan, PodPlan } from "./views.js" */
import { gapNotes, link } from "./cards.js";
import { make, note } from "./dom.js";
import { number, word } from "./words.js";

/** @type {Record<string, string | undefined>} */
const TONES = { Stranded: "bad", Clear: "good", Moves: "good", "Not moved": "plain" };

/** @param {PodPlan} plan */
function podLine({ pod, outcome, message, notes }) {
  const words = word(outcome, "POD_OUTCOME");
  return make(
    "li",
    { "data-tone": TONES[words] ?? "warn" },
    make("span", { class: "badge" }, words),
    link({ kind: "pod", key: `${pod.namespace}/${pod.name}` }),
    (message || notes.length > 0) && make("p", {}, [message, ...notes].join(" ")),
  );
}

/** @param {Plan} plan */
export function planAnswer({ verdict, summary, pods, podCount, doubts, notes, ...plan }) {
  const tone = TONES[word(verdict, "PLAN_VERDICT")];
  return [
    make(
      "p",
      { class: "verdict", "data-tone": !tone || (plan.stale && tone === "good") ? "warn" : tone },
      summary,
    ),
    make("p", { class: "quiet" }, plan.notJudged),
    ...doubts.map((doubt) => make("p", { class: "doubt" }, doubt)),
    pods.length > 0 && make("ul", { class: "pods" }, ...pods.map(podLine)),
    podCount > pods.length &&
      note(`These are the worst ${pods.length} of ${number(podCount)} pods.`),
    ...notes.map(note),
    ...gapNotes(plan.gaps),
  ];
}
