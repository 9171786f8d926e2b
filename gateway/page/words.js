// Values as people read them, in the same spellings as the command line.

/** @import { Enum, Subject } from "./views.js" */

/**
 * `text` with whatever is unseen, or could reorder its neighbours or a pasted command, as an escape.
 * @param {string} text
 */
export const printable = (text) =>
  text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (c) => `\\u{${c.charCodeAt(0).toString(16)}}`,
  );

/**
 * `ATTACH_STATE_NO_ATTACH_NEEDED` as `No attach needed`.
 * @param {Enum} value
 * @param {string} prefix
 */
export function word(value, prefix) {
  if (typeof value === "number") return `Unknown (${value})`;
  const name = value.slice(prefix.length + 1).replaceAll("_", " ");
  return name.slice(0, 1) + name.slice(1).toLowerCase();
}

/** @type {[number, string][]} */
const UNITS = [
  [86400, "d"],
  [3600, "h"],
  [60, "m"],
];

/**
 * A length of time in its largest unit that gives two or more.
 * @param {number} seconds
 */
export function span(seconds) {
  const [size, unit] = UNITS.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / size)}${unit}`;
}

/**
 * @param {string} from
 * @param {string} to
 */
export const between = (from, to) => span((Date.parse(to) - Date.parse(from)) / 1000);

/** @param {string} time */
export const moment = (time) => `${time.slice(0, 19).replace("T", " ")} UTC`;

const DIGITS = new Intl.NumberFormat("en");

/** @param {number} amount */
export const number = (amount) => DIGITS.format(amount);

/**
 * @param {number} amount
 * @param {string} noun
 */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {Record<Enum, string | undefined>} */
const KINDS = {
  SUBJECT_KIND_POD: "pod",
  SUBJECT_KIND_CLAIM: "pvc",
  SUBJECT_KIND_PERSISTENT_VOLUME: "pv",
  SUBJECT_KIND_NODE: "node",
};

/**
 * A subject as `moorage why` takes it. It has no kind if it cannot be asked about.
 * @param {Subject} subject
 */
export const named = ({ kind, namespace, name }) => ({
  kind: KINDS[kind],
  key: namespace ? `${namespace}/${name}` : name,
});

/**
 * The link to an object's chain.
 * @param {string} kind
 * @param {string} key
 */
export const address = (kind, key) => `#${kind}/${encodeURIComponent(key).replaceAll("%2F", "/")}`;
