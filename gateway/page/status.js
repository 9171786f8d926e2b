// Whether what is shown is current.

/** @import { Feed } from "./feed.js" */
/** @import { Answer, Nodes } from "./views.js" */
import { folded } from "./cards.js";
import { make, part, show } from "./dom.js";
import { moment, span } from "./words.js";

/** @type {[RegExp, string][]} */
const CAUSES = [
  [/cannot reach the API server/, "Kubernetes' API server cannot be reached"],
  [/the API server did not answer/, "Kubernetes' API server does not answer"],
  [/RBAC must allow/, "Kubernetes no longer lets Moorage watch it"],
  [/not accept our credentials/, "Kubernetes no longer accepts Moorage's credentials"],
];

/**
 * A cause in plain words, where the server's own may quote a library's.
 * @param {string} cause
 */
export const plain = (cause) => CAUSES.find(([sign]) => sign.test(cause))?.[1];

/**
 * Why a feed's value may be out of date, if it may.
 * @param {Feed<Answer>} feed
 */
export function doubt({ value, trouble, answeredAt }) {
  if (!value) return undefined;
  const silence = (Date.now() - answeredAt) / 1000;
  if (value.stale) {
    const age = span(parseFloat(value.stale.age) + silence);
    return `The cluster was last seen ${age} ago: ${plain(value.stale.cause) ?? "Moorage has lost its watch of it"}.`;
  }
  return trouble && `The last answer came ${span(silence)} ago: ${plain(trouble) ?? trouble}`;
}

/**
 * What a section says in place of a value that it lacks, or above one that is in doubt.
 * @param {Feed<Answer>} feed
 */
export function caveat(feed) {
  if (feed.value) {
    const words = doubt(feed);
    return words && make("p", { class: "note doubt" }, `Stale. ${words}`);
  }
  const cause = feed.refusal?.message;
  const words = cause ? `Not known: ${plain(cause) ?? cause}` : "Loading…";
  return make("p", { class: "note" }, words);
}

/**
 * Sets the word in the header, and the banner.
 * @param {Feed<Nodes>} nodes
 * @param {Feed<Answer>} findings
 */
export function showStatus(nodes, findings) {
  const frozenAt = nodes.value?.frozenAt;
  let [state, banner] = ["Live", doubt(nodes) ?? doubt(findings)];
  if (findings.refusal?.isOfAccess) [state, banner] = ["Signed out", undefined];
  else if (banner) [state, banner] = ["Stale", `What you see may be out of date. ${banner}`];
  else if (!nodes.value && !findings.value) {
    const { refusal, trouble } = findings;
    [state, banner] = [
      refusal ? "No answer" : "Connecting",
      trouble && (plain(trouble) ?? trouble),
    ];
  } else if (frozenAt) state = "Dump";
  const cause = (nodes.value?.stale ?? findings.value?.stale)?.cause;
  document.body.dataset.state = state;
  show(part("state"), state);
  show(part("source"), nodes.value?.source, frozenAt && ` as of ${moment(frozenAt)}`);
  show(part("banner"), banner, cause && folded("Details", cause));
  part("banner").hidden = !banner;
}
