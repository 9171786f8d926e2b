// Wires the feeds to the sections.

/** @import { Failures, Findings, Nodes } from "./views.js" */
import { followAddress, showDetail } from "./detail.js";
import { find, part, show } from "./dom.js";
import { showFailovers } from "./failovers.js";
import { Feed, hasToken, keepToken } from "./feed.js";
import { showFindings } from "./findings.js";
import { showMap, startMap } from "./map.js";
import { startSearch } from "./search.js";
import { showStatus } from "./status.js";

const THEME = "moorage-theme";

/** @type {Feed<Nodes>} */
const nodes = new Feed("nodes", () => {
  showAccess();
  draw();
});
/** @type {Feed<Findings>} */
const findings = new Feed("findings", () => {
  showFindings(findings);
  draw();
});
/** @type {Feed<Failures>} */
const failures = new Feed("failures", () => {
  showFailovers(failures);
  draw();
});

/** @type {unknown[]} */
let drawn = [];

/** Draws the map if anything on it has changed. Findings change whenever their ages do. */
function draw() {
  const [failed, named] = [failures.value?.failedNodes ?? [], findings.value?.nodes ?? []];
  const due = [nodes.value, failed.join(), named.join()];
  if (due.some((input, index) => input !== drawn[index])) {
    showMap(nodes.value?.nodes, { failed: new Set(failed), named: new Set(named) });
  }
  drawn = due;
  showStatus(nodes, findings);
}

/** Shows the cluster or the form to sign in, whichever the server's last answer calls for. */
function showAccess() {
  const refusal = nodes.refusal?.isOfAccess ? nodes.refusal : undefined;
  const [main, form] = [find("main", HTMLElement), part("sign-in")];
  const wasHidden = { main: main.hidden, form: form.hidden };
  [main.hidden, form.hidden] = [Boolean(refusal), !refusal];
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
showFindings(findings);
showFailovers(failures);

part("sign-in").addEventListener("submit", (event) => {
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
  showDetail();
}, 1000);
