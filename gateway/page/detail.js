// The chains of the object that the address names, with the answer of `moorage why`.

/** @import { Chain, Why } from "./views.js" */
import { make, note, part, show } from "./dom.js";
import { Feed } from "./feed.js";
import { cards, unseen } from "./findings.js";
import { caveat } from "./status.js";
import { address, number, word } from "./words.js";

const COLUMNS = ["Pod", "Claim", "PersistentVolume", "Attachment", "Node"];
const panel = part("detail");

/** @type {{ feed: Feed<Why>, title: string } | undefined} */
let open;
/**
 * What had the focus before the panel took it.
 * @type {Element | null}
 */
let opener = null;

/**
 * @param {string} kind
 * @param {string} key
 */
function link(kind, key) {
  if (!key) return make("span", { class: "link absent" }, "none");
  const href = address(kind, key);
  return make("a", { class: "link", href, "aria-current": String(href === location.hash) }, key);
}

/** @param {Chain} chain */
function attachment({ state, volumeAttachment }) {
  if (state === undefined) return link("", "");
  const words = word(state, "ATTACH_STATE");
  return make(
    "span",
    { class: "link", "data-state": words },
    make("b", {}, words),
    volumeAttachment && make("small", { title: volumeAttachment }, volumeAttachment),
  );
}

/** @param {Chain} chain */
function rows(chain) {
  const { error, persistentVolume, volume } = chain;
  const cells = [
    link("pod", chain.pod),
    link("pvc", chain.claim),
    volume && !persistentVolume
      ? make("span", { class: "link" }, volume)
      : link("pv", persistentVolume),
    attachment(chain),
    link("node", chain.node),
  ];
  const words = error && `${error.detach ? "Detach" : "Attach"} error: ${error.message}`;
  return [
    make("tr", {}, ...cells.map((cell) => make("td", {}, cell))),
    words && make("tr", {}, make("td", { class: "error", colspan: "5" }, words)),
  ];
}

/** @param {Why} why */
function table({ chains, chainCount }) {
  const head = make("tr", {}, ...COLUMNS.map((name) => make("th", { scope: "col" }, name)));
  return make(
    "div",
    { class: "chains" },
    make("table", {}, make("thead", {}, head), make("tbody", {}, ...chains.flatMap(rows))),
    chainCount > chains.length && note(`These are ${chains.length} of ${number(chainCount)}.`),
  );
}

/**
 * @param {Why} why
 * @param {string} title
 */
function verdict({ verdict, verdictReasons, gaps, stale }, title) {
  if (verdict === "VERDICT_CLEAR" && !stale) {
    const scope = unseen(gaps).length ? "In what could be seen, no" : "No";
    return make("p", { class: "clear" }, `${scope} volume trouble holds up ${title}.`);
  }
  const lead =
    verdict === "VERDICT_OTHER_CAUSE"
      ? `What holds up ${title} is not a volume.`
      : `Cannot tell whether a volume holds up ${title}.`;
  return make("p", {}, [lead, ...verdictReasons].join(" "));
}

/** Brings the open panel up to date. */
export function showDetail() {
  if (!open) return;
  const why = open.feed.value;
  show(
    part("answer"),
    make("div", {}, caveat(open.feed)),
    why && make("p", { class: "quiet" }, why.facts.join(" ")),
    why && why.chains.length > 0 && table(why),
    why?.findings.length === 0 && verdict(why, open.title),
    why && make("div", { class: "cards" }, ...cards(why)),
  );
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** Opens, changes or closes the panel, as the address says. */
export function followAddress() {
  const [, kind, key] = /^#(pod|pvc|pv|node)\/(.+)$/s.exec(decoded(location.hash)) ?? [];
  open?.feed.stop();
  if (!panel.contains(document.activeElement)) opener = document.activeElement;
  panel.hidden = !kind;
  if (!kind || !key) {
    open = undefined;
    if (opener instanceof HTMLElement) opener.focus();
    return;
  }
  const query = new URLSearchParams({ [kind]: key });
  open = { feed: new Feed(`why?${query}`, showDetail), title: `${kind}/${key}` };
  show(part("detail-title"), open.title);
  showDetail();
  panel.focus();
}
