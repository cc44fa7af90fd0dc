// Who is signed in. The token is sent once and never kept; the session is a cookie that no script
// can read, together with a CSRF token that only this origin can.

import { Refusal, evictions, get, send } from "./api.js";
import { Store, recall, remember } from "./store.js";

/**
 * @typedef {object} Session
 * @property {Api.Token} [user]
 * @property {boolean} [isPending]
 * @property {Error} [error] Why there is no user.
 */

export const session = new Store(/** @type {Session} */ ({ isPending: true }));

export const isAdmin = () => session.value.user?.role === "admin";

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

/** Takes up the token of a sign-in link, or else the session that this browser has. */
export async function resume() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  try {
    if (token) {
      history.replaceState(null, "", location.pathname + location.search);
      await signIn(token);
    } else {
      session.set(recall("csrf") ? { user: await get(["whoami"]) } : {});
    }
  } catch (error) {
    const isPending = !token && error instanceof Refusal && error.isPassing;
    session.set({ isPending, error: /** @type {Error} */ (error) });
    if (isPending) setTimeout(resume, 2000);
  }
}

evictions.watch(() => session.set({ error: new Error("your session has ended; sign in again") }));
addEventListener("hashchange", () => location.hash.startsWith("#token=") && resume());
addEventListener("storage", (event) => event.key === "laneyard.csrf" && resume());
