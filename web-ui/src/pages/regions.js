// The list of regions, and one region.

import { html } from "../lib/html.js";
import { createRegion, deleteRegion } from "../actions/data.js";
import { memory, span } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href, tenant } from "../lib/router.js";
import { mayChange, mayErase } from "../lib/session.js";
import { CREATED, LABELS, STATE, nameColumn } from "../ui/columns.js";
import { button } from "../ui/dialog.js";
import { findingsPanel } from "../ui/findings.js";
import { ListPage } from "../ui/list.js";
import { Awaited, Empty, Facts, Notice, Page, Panel } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, ago, code, link, links, tags, yesOrNo } from "../ui/text.js";

/** @param {Api.Region} region */
const devices = (region) => region.pieces.map((piece) => piece.device);
/** @param {Api.Region} region */
const hosts = (region) => region.attachments.map((attachment) => attachment.host);

/** @type {import("../ui/table.js").Column<Api.Region>[]} */
const COLUMNS = [
  nameColumn("regions"),
  STATE,
  { title: "Size", cell: (it) => memory(it.size_bytes), style: "figure" },
  { title: "Size in bytes", text: (it) => it.size_bytes, cell: null },
  {
    title: "Devices",
    text: (it) => devices(it).join(" "),
    cell: (it) => links("devices", devices(it), 3),
  },
  { title: "Hosts", text: (it) => hosts(it).join(" "), cell: (it) => links("hosts", hosts(it), 3) },
  LABELS,
  CREATED,
  { title: "Note", text: (it) => it.reason, style: "prose", isOptional: true },
];

export function Regions() {
  const filters = [
    { key: "state", options: ["idle", "composed", "unavailable", "lost"] },
    { key: "label", example: "key=value" },
  ];
  return html`<${ListPage}
    list="regions"
    scope=${{ tenant: tenant() }}
    filters=${filters}
    columns=${COLUMNS}
    id=${(/** @type {Api.Region} */ it) => it.name}
    lead="CXL memory that several hosts map at once."
    actions=${mayChange(tenant()) && button("New region…", createRegion, "primary")}
    ifEmpty=${html`<p>One host can publish a KV cache or model weights in a region, for others to read.</p>`}
  />`;
}

/** @param {{ name: string }} props */
export function Region({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Region>} */
  const { data: it, error } = useGet(["regions", name], { tenant: tenant() });
  if (!it) return html`<${Awaited} list="regions" name=${name} error=${error} />`;

  const facts = {
    Size: memory(it.size_bytes),
    Rounding: it.rounding,
    Fabric: link("fabrics", it.fabric),
    Chunks: it.pieces.map(
      (piece) => html`<div>${link("devices", piece.device)}: ${span(piece)}</div>`,
    ),
    "Most hosts": it.max_hosts,
    "Can be read-only": yesOrNo(it.enforces_read_only),
    Labels: tags(it.labels),
    Created: html`${ago(it.created_at)} by ${it.created_by}`,
  };
  /** @type {import("../ui/table.js").Column<Api.Region["attachments"][number]>[]} */
  const columns = [
    { title: "Host", cell: (row) => link("hosts", row.host) },
    { title: "Composition", cell: (row) => link("compositions", row.composition) },
    { title: "Phase", cell: (row) => html`<${State} state=${row.phase} />` },
    {
      title: "File",
      cell: (row) => html`${code(row.device_path)}${row.read_only && " read-only"}`,
    },
  ];
  const compose = href(["compose"], { region: name, fabric: it.fabric });
  const actions = html`${!it.reason && mayChange(it.tenant) && html`<a class="button" href=${compose}>Compose with it</a>`}
  ${mayErase(it.tenant) && button("Delete…", () => deleteRegion(it), "danger")}`;
  return html`<${Page}
    title=${it.name}
    list="regions"
    badge=${html`<${State} state=${it.state} />`}
    actions=${actions}
  >
    ${
      it.reason &&
      html`<${Notice} tone="bad" title="Something is wrong with it"
        ><p><${Prose} text=${it.reason} /></p
      ><//>`
    }
    <div class="columns">
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
      <${Panel} title="Mapped by" isFlush>
        ${
          it.attachments.length
            ? html`<${Table} label="Hosts that map it" columns=${columns} rows=${it.attachments} />`
            : html`<${Empty} icon="hosts" title="No host maps it" />`
        }
      <//>
    </div>
    ${findingsPanel(it.findings)}
  <//>`;
}
