// Who is signed in, and what they may do. The token is sent once and never kept; the session is a
// cookie that no script can read, together with a CSRF token that only this origin can.

import { Refusal, evictions, get, send } from "./api.js";
import { Store, recall, remember } from "./store.js";

/**
 * @typedef {object} Session
 * @property {Api.Token} [user]
 * @property {boolean} [isPending]
 * @property {Error} [error] Why there is no user.
 */

export const session = new Store(/** @type {Session} */ ({ isPending: true }));

// These follow the director's rules only to decide what is offered. It alone enforces them.

/** Each may do all that those before it may. @type {Api.Role[]} */
export const ROLES = ["viewer", "user", "operator", "admin"];

/** @param {Api.Role} role */
export const isAtLeast = (role) =>
  ROLES.indexOf(session.value.user?.role ?? "viewer") >= ROLES.indexOf(role);

/** @param {Api.Right} right */
export const hasRight = (right) => Boolean(session.value.user?.rights.includes(right));

export const seesAllTenants = () => isAtLeast("operator") || hasRight("audit");

/** @param {string | undefined} tenant */
const isHome = (tenant) => tenant === session.value.user?.tenant;

/** @param {string | undefined} tenant */
export const mayChange = (tenant) => isAtLeast(isHome(tenant) ? "user" : "operator");

/**
 * A tenant's data is its own to give up.
 * @param {string | undefined} tenant
 */
export const mayErase = (tenant) => mayChange(tenant) && (isHome(tenant) || hasRight("erase"));

/**
 * Whether it may be decomposed, or have the end of its lease moved. Either can erase what it holds.
 * @param {Api.Composition} composition
 */
export const mayEnd = ({ tenant, claims }) =>
  (claims.some((it) => ["nvme", "memory"].includes(it.kind)) ? mayErase : mayChange)(tenant);

/** @param {string} token */
export async function signIn(token) {
  if (!/^[!-~]{1,256}$/.test(token)) {
    throw new Error("that is not a token, which starts with ly_ and has no spaces");
  }
  /** @type {Api.Session} */
  const begun = await send("POST", ["session"], { token });
  remember("csrf", begun.csrf_token);
  session.set({ user: await get(["whoami"]) });
}

export async function signOut() {
  await send("DELETE", ["session"]);
  remember("csrf", null);
  session.set({});
}

/** Notes the page to come back to, since the identity provider sends everyone to the first. */
export const leaveForProvider = () =>
  remember("wanted", location.origin + location.pathname + location.search, "sessionStorage");

/**
 * Takes up the session that the identity provider's callback has begun. Anyone can write such a
 * link, so its secret is tried before it replaces the one that is kept.
 * @param {string} offered
 */
async function returnFromProvider(offered) {
  /** @type {Api.Token} */
  const user = await send("GET", ["whoami"], { offered });
  remember("csrf", offered);
  history.replaceState(null, "", recall("wanted", "sessionStorage") ?? location.href);
  remember("wanted", null, "sessionStorage");
  dispatchEvent(new PopStateEvent("popstate"));
  session.set({ user });
}

/** Takes up the secret that a link has brought, or else the session that this browser has. */
export async function resume() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const [token, csrf] = [fragment.get("token"), fragment.get("csrf")];
  if (token || csrf) history.replaceState(null, "", location.pathname + location.search);
  try {
    if (token) {
      await signIn(token);
    } else if (csrf) {
      await returnFromProvider(csrf);
    } else {
      session.set(recall("csrf") ? { user: await get(["whoami"]) } : {});
    }
  } catch (error) {
    if (csrf && recall("csrf")) return resume();
    const isPending = !token && !csrf && error instanceof Refusal && error.isPassing;
    session.set({ isPending, error: /** @type {Error} */ (error) });
    if (isPending) setTimeout(resume, 2000);
  }
}

evictions.watch(() => session.set({ error: new Error("your session has ended; sign in again") }));
addEventListener("hashchange", () => /^#(token|csrf)=/.test(location.hash) && resume());
addEventListener("storage", (event) => event.key === "laneyard.csrf" && resume());
