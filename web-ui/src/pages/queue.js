// The requests that wait for room, in their order.

import { html } from "../lib/html.js";
import { leaveQueue } from "../actions/time.js";
import { wants } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { mayChange, seesAllTenants } from "../lib/session.js";
import { button } from "../ui/dialog.js";
import { Empty, Page, whenLoaded } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Prose, ago, deadline, link } from "../ui/text.js";

/** @type {import("../ui/table.js").Column<Api.Composition>[]} */
const COLUMNS = [
  { title: "Place", text: (it) => it.queue?.position, style: "figure" },
  { title: "Name", cell: (it) => link("compositions", it.name, it.tenant) },
  { title: "Asks for", text: (it) => wants(it.spec), style: "prose" },
  {
    title: "Why it waits",
    cell: (it) => html`<${Prose} text=${it.queue?.waiting_for.detail ?? ""} isClause />`,
    style: "prose",
  },
  { title: "Asked", cell: (it) => ago(it.created_at) },
  { title: "Gives up", cell: (it) => deadline(it.queue?.expires_at) },
  {
    title: "Action",
    cell: (it) => mayChange(it.tenant) && button("Leave…", () => leaveQueue(it), "small"),
    style: "figure",
    isOptional: true,
  },
];

export function Queue() {
  /** @type {import("../lib/live.js").Live<Api.Page<Api.Composition>>} */
  const queue = useGet(["queue"]);
  const lead = seesAllTenants()
    ? "Every tenant's requests that wait for room. One holds up only those that want the same devices."
    : "Your requests that wait for room. Their places count those of other tenants too.";
  return html`<${Page} title="Queue" lead=${lead}>
    ${whenLoaded(
      queue,
      ({ items: rows }) =>
        html`<div class="panel">
          ${
            rows.length
              ? html`<${Table}
                  label="Queue"
                  columns=${COLUMNS}
                  rows=${rows}
                  id=${(/** @type {Api.Composition} */ it) => it.id}
                />`
              : html`<${Empty} icon="queue" title="Nothing is waiting">
                  <p>
                    A request that does not fit now can wait here, and composes as soon as it does.
                  </p>
                <//>`
          }
        </div>`,
    )}
  <//>`;
}
