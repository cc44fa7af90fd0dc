// Tables, from columns that serve the screen and the CSV export alike.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { number } from "../lib/format.js";
import { none } from "./text.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => string | number | null | undefined} [text] What is exported, if anything.
 * @property {((row: T) => Content) | null} [cell] By default `text`. With null it is only exported.
 * @property {"figure" | "prose" | "bar"} [style]
 * @property {boolean} [isOptional] Whether it is left out while it has nothing in it.
 */

/** One composition can have a quarter of a million claims. */
const ROWS_AT_A_TIME = 200;

/** @param {Content} content */
const isBlank = (content) => content == null || content === "" || content === false;

/**
 * @template T
 * @param {{ label: string, columns: Column<T>[], rows: T[], id?: (row: T) => string }} props
 */
export function Table({ label, columns, rows, id }) {
  const [most, setMost] = useState(ROWS_AT_A_TIME);
  const shown = rows.slice(0, most);
  const drawn = columns
    .filter((column) => column.cell !== null)
    .map((column) => ({
      ...column,
      cells: shown.map((row) => (column.cell ?? column.text)?.(row)),
    }))
    .filter((column) => !column.isOptional || !column.cells.every(isBlank));
  return html`<div class="scroll" tabindex="0" role="group" aria-label=${label}>
      <table>
        <thead>
          <tr>
            ${drawn.map((it) => html`<th scope="col" class=${it.style}>${it.title}</th>`)}
          </tr>
        </thead>
        <tbody>
          ${shown.map(
            (row, at) =>
              html`<tr key=${id?.(row) ?? at}>
                ${drawn.map(({ style, cells }) => html`<td class=${style}>${isBlank(cells[at]) ? none() : cells[at]}</td>`)}
              </tr>`,
          )}
        </tbody>
      </table>
    </div>
    ${
      rows.length > most &&
      html`<footer class="pager">
        <span>${number(most)} of ${number(rows.length)}</span>
        <button type="button" onClick=${() => setMost(most + ROWS_AT_A_TIME)}>Show more</button>
      </footer>`
    }`;
}
