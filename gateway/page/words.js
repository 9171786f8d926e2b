// Values as people read them, in the same spellings as the command line.

/** @import { Enum, Subject, Workload } from "./views.js" */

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

/**
 * @param {number} all
 * @param {number} critical
 */
export const tally = (all, critical) =>
  `${number(critical)} critical · ${count(all - critical, "warning")}`;

/** @type {Record<Enum, string | undefined>} */
const KINDS = {
  SUBJECT_KIND_POD: "pod",
  SUBJECT_KIND_CLAIM: "pvc",
  SUBJECT_KIND_PERSISTENT_VOLUME: "pv",
  SUBJECT_KIND_NODE: "node",
  SUBJECT_KIND_STATEFUL_SET: "sts",
  SUBJECT_KIND_DEPLOYMENT: "deploy",
  SUBJECT_KIND_REPLICA_SET: "rs",
  SUBJECT_KIND_DAEMON_SET: "ds",
  SUBJECT_KIND_JOB: "job",
};

/** @type {Record<string, string | undefined>} */
const WORKLOADS = { StatefulSet: "sts", Deployment: "deploy", ReplicaSet: "rs", DaemonSet: "ds" };

/**
 * A subject as `moorage why` takes it. It has no kind if it cannot be asked about.
 * @param {Subject} subject
 */
export const named = ({ kind, workloadKind, namespace, name }) => ({
  kind: KINDS[kind] ?? workloadKind?.toLowerCase(),
  key: namespace ? `${namespace}/${name}` : name,
});

/** @param {Workload} workload */
export const workloadNamed = ({ kind, namespace, name }) => ({
  kind: WORKLOADS[kind] ?? kind.toLowerCase(),
  key: `${namespace}/${name}`,
});

/** What fits on one line of a tile. */
const SHORT = 16;

/**
 * The part of `name` that tells it from the others in `all`: without its domain, and then its end.
 * @param {string} name
 * @param {string[]} all
 */
export function shorten(name, all) {
  if (name.length <= SHORT) return name;
  const host = (/** @type {string} */ it) => it.split(".", 1)[0] ?? it;
  const others = all.filter((other) => other !== name).map(host);
  const own = host(name);
  if (others.includes(own)) return name;
  if (own.length <= SHORT) return own;
  const ends = [...own.matchAll(/-/g)].map(({ index }) => own.slice(index));
  const telling = ends.filter((end) => !others.some((other) => other.endsWith(end)));
  const end = telling.find((it) => it.length <= SHORT) ?? telling.at(-1);
  return end ? `…${end.slice(1)}` : own;
}

/**
 * The link to an object's chain.
 * @param {string} kind
 * @param {string} key
 */
export const address = (kind, key) => `#${kind}/${encodeURIComponent(key).replaceAll("%2F", "/")}`;
