// Who did what.

import { moment } from "../lib/format.js";
import { html } from "../lib/html.js";
import { place } from "../lib/router.js";
import { ListPage } from "../ui/list.js";
import { code, link, some } from "../ui/text.js";
import { WHAT, WHO, id } from "./activity.js";

/** @typedef {import("../ui/table.js").Column<Api.Event>} Column */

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
  const filters = [
    { key: "composition" },
    { key: "device" },
    { key: "host" },
    { key: "since", type: "date" },
  ];
  return html`<${ListPage}
    list="history"
    scope=${{ tenant: place.value.query.tenant }}
    filters=${filters}
    columns=${COLUMNS}
    id=${id}
    lead="Who did what, newest first."
  />`;
}
