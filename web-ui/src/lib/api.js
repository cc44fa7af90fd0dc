// The public REST API, which is all that the console knows of the director.

import { Store, recall, remember } from "./store.js";
import { url } from "./url.js";

/** A problem from the director, or the want of any answer. */
export class Refusal extends Error {
  /** @param {Pick<Api.Problem, "status" | "title" | "detail"> & Partial<Api.Problem>} problem */
  constructor(problem) {
    // The body was made by the console, so a line of it means nothing to the user.
    super(problem.detail.replace(/^line \d+: /, ""));
    this.problem = problem;
  }

  /** Whether the same request may well work in a moment. */
  get isPassing() {
    return [0, 429, 502, 503, 504].includes(this.problem.status);
  }
}

/** Counts the times that the director has disowned this browser's session. */
export const evictions = new Store(0);

/**
 * @typedef {object} Options
 * @property {Query} [query]
 * @property {unknown} [body] Sent as JSON, unless it is a Blob.
 * @property {string} [etag] What the thing must still be at.
 * @property {boolean} [isNew] Whether the thing must not exist yet.
 * @property {string} [token] To send in place of the session.
 * @property {string} [offered] A CSRF token to try in place of the one that is kept.
 * @property {AbortSignal} [signal]
 */

/**
 * Resolves only with a success.
 * @param {string} method
 * @param {string[]} path
 * @param {Options} [options]
 */
export async function open(method, path, options = {}) {
  const { query, body, etag, isNew, token, offered, signal } = options;
  // A browser would take such a name for a step along the path.
  if (path.some((part) => /^\.\.?$/.test(part)))
    throw new Error("give a name that starts with a letter or digit");
  const csrf = offered ?? recall("csrf");
  const headers = new Headers(etag ? { "If-Match": `"${etag}"` } : {});
  if (isNew) headers.set("If-None-Match", "*");
  if (token) headers.set("Authorization", `Bearer ${token}`);
  else headers.set("X-CSRF-Token", csrf ?? "");
  const payload = body instanceof Blob || body === undefined ? body : JSON.stringify(body);
  const request = { method, headers, body: payload, signal };
  const response = await fetch(url(["api", "v1", ...path], query), request).catch(unanswered);
  if (response.ok) return response;

  // Another tab may have signed in since this request left.
  if (response.status === 401 && !token && csrf && csrf === recall("csrf")) {
    remember("csrf", null);
    evictions.set(evictions.value + 1);
  }
  const { status, statusText } = response;
  const problem = await response.json().catch(() => null);
  if (status === 412) {
    const overtaken = {
      title: "Someone else has changed it",
      detail: "look at it as it is now, and ask again",
    };
    throw new Refusal({ ...problem, ...(isNew ? { title: "The name is taken" } : overtaken) });
  }
  const other = { status, title: "The request failed", detail: `HTTP ${status} ${statusText}` };
  throw new Refusal(typeof problem?.detail === "string" ? problem : other);
}

/** @returns {never} */
function unanswered() {
  const detail = "check that it is running, and that this machine can reach it";
  throw new Refusal({ status: 0, title: "The director did not answer", detail });
}

/**
 * @template [T=unknown]
 * @param {string} method
 * @param {string[]} path
 * @param {Options} [options]
 * @returns {Promise<T>} Null for a reply without a body.
 */
export async function send(method, path, options) {
  const response = await open(method, path, options);
  return JSON.parse((await response.text().catch(unanswered)) || "null");
}

/**
 * @template T
 * @param {string[]} path
 * @param {Query} [query]
 * @returns {Promise<T>}
 */
export function get(path, query) {
  return send("GET", path, { query, signal: AbortSignal.timeout(30_000) });
}

/**
 * Follows a list's cursors until it has so many items, or all.
 * @template T
 * @param {string} list
 * @param {Query} query
 * @param {number} [most]
 * @returns {Promise<Api.Page<T>>}
 */
export async function gather(list, query, most = Infinity) {
  /** @type {T[]} */
  const items = [];
  let cursor = query.cursor;
  for (;;) {
    /** @type {Api.Page<T>} */
    const page = await get([list], {
      ...query,
      cursor,
      limit: Math.min(most - items.length, 1000),
    });
    items.push(...page.items);
    cursor = page.next;
    if (!cursor || items.length >= most) return { items, next: page.next };
  }
}

/** The director's time, at most a second or two behind. It judges leases by its own clock. */
export async function clock() {
  const { headers } = await open("GET", ["whoami"]);
  return Date.parse(headers.get("Date") ?? "") || Date.now();
}
