// The latest lines of history about one thing.

import { html } from "../lib/html.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { Empty, Panel, whenLoaded } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Prose, ago } from "../ui/text.js";

/** @typedef {import("../ui/table.js").Column<Api.Event>} Column */

/** @param {Api.Event} event */
export const id = (event) => String(event.sequence);

/** @type {Column} */
export const WHAT = {
  title: "What",
  text: (it) => it.message,
  cell: (it) => html`<${Prose} text=${it.message} isClause />`,
  style: "prose",
};
/** @type {Column} */
export const WHO = { title: "Who", text: (it) => it.actor };

/** @param {{ title?: string, about?: Query, most?: number, isBrief?: boolean }} props */
export function Activity({ title = "History", about = {}, most = 10, isBrief }) {
  /** @type {import("../lib/live.js").Live<Api.Page<Api.Event>>} */
  const latest = useGet(["history"], { ...about, limit: most });
  /** @type {Column[]} */
  const columns = [{ title: "When", cell: (it) => ago(it.time) }, WHAT, ...(isBrief ? [] : [WHO])];
  const all = html`<a href=${href(["history"], about)}>All history</a>`;
  return html`<${Panel} title=${title} aside=${all} isFlush>
    ${whenLoaded(latest, ({ items }) =>
      items.length
        ? html`<${Table} label="Latest events" columns=${columns} rows=${items} id=${id} />`
        : html`<${Empty} icon="history" title="Nothing has happened lately" />`,
    )}
  <//>`;
}
