// A word on what has just been done.

import { useEffect } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { Store, useStore } from "../lib/store.js";
import { Icon } from "./icon.js";

const SHOWN_MS = 6000;
const latest = new Store(/** @type {{ text: string, tone: "good" | "warn" } | null} */ (null));

/**
 * @param {string} text
 * @param {"good" | "warn"} [tone]
 */
export const toast = (text, tone = "good") => latest.set({ text, tone });

export function Toasts() {
  const shown = useStore(latest);
  useEffect(() => {
    const timer = setTimeout(() => latest.set(null), SHOWN_MS);
    return () => clearTimeout(timer);
  }, [shown]);
  return html`<div class="toasts" role="status">
    ${shown && html`<p class="toast tone-${shown.tone}"><${Icon} name=${shown.tone} />${shown.text}</p>`}
  </div>`;
}
