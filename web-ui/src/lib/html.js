// Templates. Whatever is put into one is text or a component, and never markup.

import { template } from "../vendor/preact.js";

/** @type {WeakMap<TemplateStringsArray, string[]>} */
const unwrapped = new WeakMap();

/**
 * htm drops a line break where HTML, and so the formatter, takes it for a space.
 * @param {TemplateStringsArray} strings
 * @param {unknown[]} values
 */
export function html(strings, ...values) {
  const parts = unwrapped.get(strings) ?? strings.map((part) => part.replace(/\s*\n\s*/g, " "));
  unwrapped.set(strings, parts);
  return template(parts, ...values);
}
