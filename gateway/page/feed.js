// Asking the server, once or again and again.

/** @import { Answer } from "./views.js" */

const TOKEN = "moorage-token";
/** The pause between requests, in milliseconds. */
const PAUSE = 2000;
/** A slow answer lengthens the pause by this factor, so that a tab takes little of a server. */
const RESTRAINT = 4;
/** How long an answer may be overdue before what is shown no longer counts as live. */
const GRACE = 8000;
const DEADLINE = 60_000;

/** A request that failed. Its status is 0 if the server gave none. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** The user has to sign in, or lacks a permission. */
  get isOfAccess() {
    return this.status === 401 || this.status === 403;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {string} token */
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token);

/**
 * The view at `path` with its tag. Its value is absent if the tag is still `known`.
 * @template T
 * @param {string} path
 * @param {AbortSignal} signal
 * @param {string} [known]
 * @returns {Promise<{ value?: T, tag: string } | Refusal>}
 */
export async function ask(path, signal, known) {
  try {
    const [headers, token] = [new Headers(), sessionStorage.getItem(TOKEN)];
    if (token) headers.set("authorization", `Bearer ${token}`);
    if (known) headers.set("if-none-match", known);
    const limited = AbortSignal.any([signal, AbortSignal.timeout(DEADLINE)]);
    const response = await fetch(`ui/${path}`, { headers, signal: limited });
    const tag = response.headers.get("etag") ?? "";
    if (response.status === 304) return { tag };
    if (response.ok) return { tag, value: await response.json() };
    return new Refusal(
      response.status,
      (await response.text()).trim() || `HTTP ${response.status}`,
    );
  } catch {
    return new Refusal(0, "the server does not answer");
  }
}

/**
 * A view that is kept up to date while the tab is in sight.
 * @template {Answer} T
 */
export class Feed {
  /**
   * The last answer. It outlasts an outage, but not a refusal of the user or of the name.
   * @type {T | undefined}
   */
  value;
  /** @type {Refusal | undefined} */
  refusal;
  /** When the server last vouched for `value`. */
  answeredAt = Date.now();
  #dueAt = Date.now() + GRACE;
  #stopped = new AbortController();

  /**
   * @param {string} path
   * @param {() => void} changed
   */
  constructor(path, changed) {
    void this.#follow(path, changed);
  }

  /** Why there is no current answer, if that is so. */
  get trouble() {
    return (
      this.refusal?.message ?? (Date.now() > this.#dueAt ? "the answer is overdue" : undefined)
    );
  }

  stop() {
    this.#stopped.abort();
  }

  /**
   * @param {string} path
   * @param {() => void} changed
   */
  async #follow(path, changed) {
    const { signal } = this.#stopped;
    let known = "";
    while (!signal.aborted) {
      const began = performance.now();
      /** @type {{ value?: T, tag: string } | Refusal} */
      const answer = await ask(path, signal, known);
      if (signal.aborted) return;
      let pause = PAUSE;
      const before = [this.value, this.trouble];
      if (answer instanceof Refusal) {
        this.refusal = answer;
        if (answer.isOfAccess) pause = RESTRAINT * PAUSE;
        if (answer.isOfAccess || answer.status === 404) [this.value, known] = [undefined, ""];
      } else {
        pause = Math.min(Math.max(PAUSE, RESTRAINT * (performance.now() - began)), 10 * PAUSE);
        [this.value, this.refusal, known] = [answer.value ?? this.value, undefined, answer.tag];
        [this.answeredAt, this.#dueAt] = [Date.now(), Date.now() + pause + GRACE];
      }
      if (answer instanceof Refusal || before[0] !== this.value || before[1]) changed();
      await new Promise((resume) => setTimeout(resume, pause));
      while (document.hidden) {
        await new Promise((resume) =>
          document.addEventListener("visibilitychange", resume, { once: true }),
        );
      }
    }
  }
}
