// Small pieces of running text. All of them draw their input as text, never as markup.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { age, moment, pairs, remaining, secondsTo, sentence } from "../lib/format.js";
import { href } from "../lib/router.js";
import { session } from "../lib/session.js";
import { Icon } from "./icon.js";
import { State } from "./state.js";
import { toast } from "./toast.js";

export const none = () => html`<span class="none">–</span>`;

/**
 * One of the director's messages, which put commands between backticks.
 * @param {{ text: string, isClause?: boolean }} props
 */
export function Prose({ text, isClause }) {
  const parts = (isClause ? text : sentence(text)).split(/`([^`]+)`/);
  return parts.map((part, at) => (at % 2 ? html`<code>${part}</code>` : part));
}

/**
 * A link to one thing in a list. Another tenant's is named with its tenant.
 * @param {string} list
 * @param {string | null | undefined} name
 * @param {string | null} [tenant]
 */
export function link(list, name, tenant) {
  if (!name) return null;
  const prefix = tenant && tenant !== session.value.user?.tenant ? `${tenant}/` : "";
  return html`<a class="name" href=${href([list, name], { tenant })}>${prefix}${name}</a>`;
}

/**
 * @param {Content[]} items
 * @param {number} [most]
 */
export function some(items, most = Infinity) {
  if (items.length === 0) return null;
  const shown = items.slice(0, most).flatMap((item, at) => (at ? [", ", item] : [item]));
  return items.length > most
    ? [
        ...shown,
        html` <span class="muted" title="and ${items.length - most} more"
          >+${items.length - most}</span
        >`,
      ]
    : shown;
}

/**
 * @param {string} list
 * @param {string[]} names
 * @param {number} [most]
 */
export function links(list, names, most) {
  return some(
    names.map((name) => link(list, name)),
    most,
  );
}

/** @param {Record<string, string> | undefined} labels */
export function tags(labels) {
  const all = pairs(labels).map((pair) => html`<span class="tag">${pair}</span>`);
  return all.length ? html`<span class="tags">${all}</span>` : null;
}

/** @param {string | null | undefined} text */
export const code = (text) => (text ? html`<span class="mono">${text}</span>` : null);

/** @param {string} time */
export const ago = (time) => html`<time datetime=${time} title=${moment(time)}>${age(time)}</time>`;

/** @param {string} time */
export const due = (time) =>
  html`<time datetime=${time} title=${moment(time)}>${remaining(time)}</time>`;

/** The director warns of the end of a lease no sooner than this. */
const NEAR_SECONDS = 3600;

/** @param {string} time */
export const isNear = (time) => secondsTo(time) <= NEAR_SECONDS;

/**
 * When something will be lost, marked once that is near.
 * @param {string | null | undefined} time
 */
export const deadline = (time) =>
  time && (isNear(time) ? html`<${State} state="warning">${due(time)}<//>` : due(time));

/** @param {boolean | null | undefined} isSo */
export const yesOrNo = (isSo) => (isSo == null ? "unknown" : isSo ? "yes" : "no");

/** @param {{ text: string, label: string }} props */
export function Snippet({ text, label }) {
  const [copied, setCopied] = useState("");
  const copy = async () => {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(text);
    } catch {
      toast("This browser would not copy it. Select the text instead.", "warn");
    }
  };
  const isCopied = copied === text;
  return html`<div class="snippet">
    <pre>${text}</pre>
    <button type="button" class="small" aria-label="Copy ${label}" onClick=${copy}>
      <${Icon} name=${isCopied ? "check" : "copy"} />
      <span aria-live="polite">${isCopied ? "Copied" : "Copy"}</span>
    </button>
  </div>`;
}
