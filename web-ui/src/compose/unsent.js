// A half-typed request, kept for as long as its tab, so that a look at another page loses nothing.

import { useState } from "../vendor/preact.js";
import { place } from "../lib/router.js";
import { session } from "../lib/session.js";
import { recall, remember } from "../lib/store.js";

/** @typedef {import("./draft.js").Draft} Draft */

/**
 * A draft comes back only to the same user, at a form that began the same way.
 * @param {Draft} first
 * @returns {[Draft, (draft: Draft) => void, () => void]} The draft, its setter, and what forgets it.
 */
export function useUnsent(first) {
  const key = `draft.${place.value.path.join("/")}`;
  const origin = JSON.stringify([session.value.user, first]);
  const [draft, setDraft] = useState(() => {
    const kept = JSON.parse(recall(key, "sessionStorage") ?? "null");
    return kept?.origin === origin ? { ...first, ...kept.draft } : first;
  });
  /** @param {Draft} next */
  const keep = (next) => {
    setDraft(next);
    remember(key, JSON.stringify({ origin, draft: next }), "sessionStorage");
  };
  return [draft, keep, () => remember(key, null, "sessionStorage")];
}
