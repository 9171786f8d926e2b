// Wires the feeds to the sections.

/** @import { Failures, Marks, Nodes, Recent } from "./views.js" */
import { followAddress, showDetail } from "./detail.js";
import { find, part, show } from "./dom.js";
import { showFailovers } from "./failovers.js";
import { Feed, hasToken, keepToken } from "./feed.js";
import { filter, startFilter, suggest } from "./filter.js";
import { findings, refilterFindings, startFindings } from "./findings.js";
import { showHistory } from "./history.js";
import { showMap, startMap } from "./map.js";
import { startSearch } from "./search.js";
import { caveat, showStatus } from "./status.js";

const THEME = "moorage-theme";

/** @type {Feed<Nodes>} */
const nodes = new Feed("nodes", draw);
/** @type {Feed<Marks>} */
const marks = new Feed("marks", () => {
  suggest(marks.value?.namespaces ?? []);
  draw();
});
/** @type {Feed<Failures>} */
const failures = new Feed("failures", () => {
  showFailovers(failures);
  draw();
});
let recent = followHistory();

function followHistory() {
  /** @type {Feed<Recent>} */
  const feed = new Feed(`history?${filter()}`, () => showHistory(feed));
  showHistory(feed);
  return feed;
}

/** @type {unknown[]} */
let drawn = [];

/** Draws the map if anything on it has changed. That is costly on a large cluster. */
function draw() {
  const { failedNodes: failed = [], haltedNodes = [] } = failures.value ?? {};
  const { nodes: named = [], aliveNodes = [] } = marks.value ?? {};
  const halted = [...haltedNodes, ...aliveNodes];
  const due = [nodes.value, failed.join(), halted.join(), named.join()];
  if (due.some((input, index) => input !== drawn[index])) {
    const sets = { failed: new Set(failed), halted: new Set(halted), named: new Set(named) };
    showMap(nodes.value?.nodes, sets);
  }
  drawn = due;
  show(part("map-note"), !nodes.value && caveat(nodes));
  showAccess();
  showStatus(nodes, findings);
}

/** Shows as much of the cluster as the user may see, or else the form to sign in. */
function showAccess() {
  const isConfined = Boolean(nodes.refusal?.isOfAccess);
  for (const it of document.querySelectorAll("[data-of-cluster]"))
    it.toggleAttribute("hidden", isConfined);
  part("confined").hidden = !isConfined;
  if (!findings.value && !findings.refusal) return;

  const refusal = findings.refusal?.isOfAccess ? findings.refusal : undefined;
  const [main, form] = [find("main", HTMLElement), part("sign-in")];
  const wasHidden = { main: main.hidden, form: form.hidden };
  [main.hidden, form.hidden] = [Boolean(refusal), !refusal];
  part("own-namespace").hidden = refusal?.status !== 403;
  show(part("refusal"), (hasToken() || refusal?.status === 403) && refusal?.message);
  if (refusal && wasHidden.form) part("token").focus();
  if (!refusal && wasHidden.main) followAddress();
}

function startTheme() {
  const choice = find("#theme", HTMLSelectElement);
  choice.value = document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  choice.addEventListener("change", () => {
    document.documentElement.dataset.theme = choice.value;
    localStorage.setItem(THEME, choice.value);
  });
}

startTheme();
startSearch();
startMap(() => {
  drawn = [];
  draw();
});
startFindings(draw);
startFilter(() => {
  refilterFindings();
  recent.stop();
  recent = followHistory();
});
showFailovers(failures);

part("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  keepToken(find("#token", HTMLInputElement).value.trim());
  location.reload();
});
window.addEventListener("hashchange", followAddress);
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented && !part("detail").hidden)
    location.hash = "";
});
// A server that hangs gives no event, so it is the clock that shows what has gone stale.
setInterval(() => {
  showStatus(nodes, findings);
  if (failures.trouble) showFailovers(failures);
  if (recent.trouble) showHistory(recent);
  showDetail();
}, 1000);
