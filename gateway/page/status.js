// Whether what is shown is current.

/** @import { Feed } from "./feed.js" */
/** @import { Answer, Nodes } from "./views.js" */
import { make, part, show } from "./dom.js";
import { moment, span } from "./words.js";

/**
 * Why a feed's value may be out of date, if it may.
 * @param {Feed<Answer>} feed
 */
export function doubt({ value, trouble, answeredAt }) {
  if (!value) return undefined;
  const silence = (Date.now() - answeredAt) / 1000;
  if (value.stale) {
    const age = span(parseFloat(value.stale.age) + silence);
    return `The cluster was last seen ${age} ago: ${value.stale.cause}`;
  }
  return trouble && `The last answer came ${span(silence)} ago: ${trouble}`;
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
  const words = feed.refusal ? `Not known: ${feed.refusal.message}` : "Loading…";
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
  if (nodes.refusal?.isOfAccess) [state, banner] = ["Signed out", undefined];
  else if (banner) [state, banner] = ["Stale", `What you see may be out of date. ${banner}`];
  else if (!nodes.value)
    [state, banner] = [nodes.refusal ? "No answer" : "Connecting", nodes.trouble];
  else if (frozenAt) state = "Dump";
  document.body.dataset.state = state;
  show(part("state"), state);
  show(part("source"), nodes.value?.source, frozenAt && ` as of ${moment(frozenAt)}`);
  show(part("banner"), banner);
  part("banner").hidden = !banner;
}
