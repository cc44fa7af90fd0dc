// Who did what: the whole history, and its latest lines about one thing.

import { html } from "../lib/html.js";
import { gather } from "../lib/api.js";
import { moment } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href, place } from "../lib/router.js";
import { ListPage } from "../ui/list.js";
import { Empty, Panel, whenLoaded } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Prose, ago, code, link, some } from "../ui/text.js";

/** @typedef {import("../ui/table.js").Column<Api.Event>} Column */

/** @param {Api.Event} event */
const id = (event) => String(event.sequence);

/** @type {Column} */
const WHAT = {
  title: "What",
  text: (it) => it.message,
  cell: (it) => html`<${Prose} text=${it.message} isClause />`,
  style: "prose",
};
/** @type {Column} */
const WHO = { title: "Who", text: (it) => it.actor };

/** @param {Api.Event} event */
function subjects({ composition, tenant, device, host, fabric }) {
  const all = [
    link("compositions", composition, tenant),
    link("devices", device),
    link("hosts", host),
  ];
  return some(all.filter(Boolean)) ?? link("fabrics", fabric);
}

/** @type {Column[]} */
const COLUMNS = [
  { title: "Sequence", text: (it) => it.sequence, cell: null },
  { title: "Time", text: (it) => it.time, cell: (it) => moment(it.time) },
  WHAT,
  { title: "About", cell: subjects },
  { title: "Type", text: (it) => it.type, cell: (it) => code(it.type) },
  WHO,
  .../** @type {const} */ (["tenant", "composition", "device", "host", "fabric"]).map(
    (key) =>
      /** @type {Column} */ ({
        title: key[0].toUpperCase() + key.slice(1),
        text: (it) => it[key],
        cell: null,
      }),
  ),
];

export function History() {
  const filters = [{ key: "composition" }, { key: "device" }, { key: "host" }];
  return html`<${ListPage}
    list="history"
    scope=${{ tenant: place.value.query.tenant }}
    filters=${filters}
    columns=${COLUMNS}
    id=${id}
    lead="Who did what, newest first."
  />`;
}

/** @param {{ title?: string, about?: Query, most?: number, isBrief?: boolean }} props */
export function Activity({ title = "History", about = {}, most = 10, isBrief }) {
  /** @type {import("../lib/live.js").Live<Api.Page<Api.Event>>} */
  const latest = useLive(() => gather("history", about, most), [about, most]);
  /** @type {Column[]} */
  const columns = [{ title: "When", cell: (it) => ago(it.time) }, WHAT, ...(isBrief ? [] : [WHO])];
  const all = html`<a href=${href(["history"], about)}>All history</a>`;
  return html`<${Panel} title=${title} aside=${all} isFlush>
    ${whenLoaded(latest, ({ items }) =>
      items.length
        ? html`<${Table} label="Latest events" columns=${columns} rows=${items} id=${id} />`
        : html`<${Empty} icon="history" title="Nothing has happened yet" />`,
    )}
  <//>`;
}
