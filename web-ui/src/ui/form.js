// Form controls, each with its label.

import { useId } from "../vendor/preact.js";
import { html } from "../lib/html.js";

/** @typedef {string | [value: string, label: string]} Option */

/** @param {Event} event */
const valueOf = (event) => /** @type {HTMLInputElement} */ (event.currentTarget).value;

/**
 * What a field holds, unless that is nothing.
 * @type {(form: FormData, name: string) => string | undefined}
 */
export const textOf = (form, name) => String(form.get(name) ?? "").trim() || undefined;

/**
 * The same for a length of time. The director would take a bare number for seconds.
 * @type {typeof textOf}
 */
export function periodOf(form, name) {
  const text = textOf(form, name);
  if (Number(text) > 0) throw new Error(`give ${text} a unit, as in ${text}h or ${text}d`);
  return text;
}

/**
 * Without a `value` it keeps its own, which its form gives under its `name`.
 * @param {{ label: string, hint?: Content, onValue?: (value: string) => void } & Record<string, unknown>} props
 */
export function Field({ label, hint, onValue, ...rest }) {
  const id = useId();
  return html`<div class="field">
    <label for=${id}>${label}</label>
    <input
      id=${id}
      autocomplete="off"
      autocapitalize="off"
      spellcheck=${false}
      maxlength="256"
      aria-describedby=${hint ? `${id}-hint` : undefined}
      onInput=${(/** @type {Event} */ event) => onValue?.(valueOf(event))}
      ...${rest}
    />
    ${hint && html`<small id="${id}-hint">${hint}</small>`}
  </div>`;
}

/**
 * A value that is not among the options is added to them, so that it is not lost.
 * @param {{ label: string, options: Option[], value?: string, name?: string, onValue?: (value: string) => void }} props
 */
export function Choice({ label, options, value, name, onValue }) {
  const id = useId();
  const all = options.map((option) => (typeof option === "string" ? [option, option] : option));
  if (value !== undefined && !all.some(([it]) => it === value)) all.push([value, value]);
  return html`<div class="field">
    <label for=${id}>${label}</label>
    <select
      id=${id}
      name=${name}
      value=${value}
      onChange=${(/** @type {Event} */ event) => onValue?.(valueOf(event))}
    >
      ${all.map(([it, text]) => html`<option key=${it} value=${it}>${text}</option>`)}
    </select>
  </div>`;
}

/** @param {{ children: Content } & Record<string, unknown>} props */
export function Check({ children, ...rest }) {
  return html`<label class="check"
    ><input type="checkbox" ...${rest} /><span>${children}</span></label
  >`;
}

/**
 * One of a few, all in view.
 * @param {{ label: string, options: [string, string][], value: string, onValue: (value: string) => void }} props
 */
export function Segments({ label, options, value, onValue }) {
  return html`<div class="segments" role="group" aria-label=${label}>
    ${options.map(
      ([it, text]) =>
        html`<button type="button" aria-pressed=${it === value} onClick=${() => onValue(it)}>
          ${text}
        </button>`,
    )}
  </div>`;
}
