// Making and updating elements. Strings only ever become text nodes and attribute values.

import { printable } from "./words.js";

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * The element of `index.html` that `selector` finds.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 */
export function find(selector, type) {
  const found = document.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {string} id */
export const part = (id) => find(`#${id}`, HTMLElement);

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {Child[]} children
 */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? printable(child) : child);
  }
  return element;
}

/**
 * Gives `parent` these children by changing only what differs, so that an update takes away
 * neither the focus nor a selection, and folds nothing that was opened.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, ...children) {
  adopt(parent, make("div", {}, ...children));
}

/**
 * @param {Element} parent
 * @param {Element} model
 */
function adopt(parent, model) {
  const [present, wanted] = [[...parent.childNodes], [...model.childNodes]];
  for (const surplus of present.slice(wanted.length)) surplus.remove();
  wanted.forEach((child, index) => {
    const old = present[index];
    if (old instanceof HTMLDetailsElement && child instanceof HTMLDetailsElement) {
      child.open = old.open && old.dataset.id === child.dataset.id;
    }
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (old instanceof Element && child instanceof Element && hasSameTag(old, child)) {
      adopt(old, child);
    } else old.replaceWith(child);
  });
}

/**
 * @param {Element} one
 * @param {Element} other
 */
const hasSameTag = (one, other) => one.cloneNode().isEqualNode(other.cloneNode());

/**
 * A remark in place of what is not there.
 * @param {string} text
 */
export const note = (text) => make("p", { class: "note" }, text);
