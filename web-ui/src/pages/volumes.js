// The list of volumes, and one volume.

import { html } from "../lib/html.js";
import { createVolume, deleteVolume } from "../actions/data.js";
import { capacity } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href, tenant } from "../lib/router.js";
import { mayChange, mayErase } from "../lib/session.js";
import { CREATED, LABELS, STATE, nameColumn } from "../ui/columns.js";
import { button } from "../ui/dialog.js";
import { findingsPanel } from "../ui/findings.js";
import { ListPage } from "../ui/list.js";
import { Awaited, Facts, Notice, Page, Panel } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Prose, ago, code, deadline, due, link, links, tags } from "../ui/text.js";
import { Activity } from "./activity.js";

/** @param {Api.Volume} volume */
const format = (volume) => [volume.filesystem, volume.raid].filter(Boolean).join(", ");
/** @param {Api.Volume} volume */
const size = ({ size_bytes }) => (size_bytes ? capacity(size_bytes) : null);

/** @type {import("../ui/table.js").Column<Api.Volume>[]} */
const COLUMNS = [
  nameColumn("volumes"),
  STATE,
  { title: "Size", cell: size, style: "figure" },
  { title: "Size in bytes", text: (it) => it.size_bytes, cell: null },
  { title: "Format", text: format },
  {
    title: "Drives",
    text: (it) => it.drives.join(" "),
    cell: (it) => links("devices", it.drives, 3),
  },
  {
    title: "Composition",
    text: (it) => it.composition,
    cell: (it) => link("compositions", it.composition),
  },
  LABELS,
  CREATED,
  {
    title: "Expires",
    text: (it) => it.expires_at,
    cell: (it) => deadline(it.expires_at),
    isOptional: true,
  },
  { title: "Note", text: (it) => it.reason, style: "prose", isOptional: true },
];

export function Volumes() {
  const filters = [
    { key: "state", options: ["idle", "composed", "unavailable"] },
    { key: "label", example: "key=value" },
  ];
  return html`<${ListPage}
    list="volumes"
    scope=${{ tenant: tenant() }}
    filters=${filters}
    columns=${COLUMNS}
    id=${(/** @type {Api.Volume} */ it) => it.name}
    lead="Drives whose data outlives a composition."
    actions=${mayChange(tenant()) && button("New volume…", () => createVolume(), "primary")}
    ifEmpty=${html`<p>Scratch is erased when it is given up. Keep datasets and checkpoints on a volume.</p>`}
  />`;
}

/** @param {{ name: string }} props */
export function Volume({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Volume>} */
  const { data: it, error } = useGet(["volumes", name], { tenant: tenant() });
  if (!it) return html`<${Awaited} list="volumes" name=${name} error=${error} />`;

  const facts = {
    Size: size(it),
    Format: format(it),
    UUID: code(it.uuid) ?? "none until it is first composed",
    Fabric: link("fabrics", it.fabric),
    Drives: links("devices", it.drives),
    "Reserved with it": links("devices", it.other_drives),
    Composition: link("compositions", it.composition),
    Mounted: it.host && html`at ${code(it.mount)} on ${link("hosts", it.host)}`,
    Labels: tags(it.labels),
    Created: html`${ago(it.created_at)} by ${it.created_by}`,
  };
  // A raw drive that has outlived its lease may hold nothing that could be mounted.
  const isRaw = it.expires_at && !it.filesystem;
  const wanted = isRaw ? { devices: it.drives.join(",") } : { volume: name };
  const compose = href(["compose"], { ...wanted, fabric: it.fabric });
  const actions = html`${it.state === "idle" && mayChange(it.tenant) && html`<a class="button" href=${compose}>Compose with it</a>`}
  ${mayErase(it.tenant) && button("Delete…", () => deleteVolume(it), "danger")}`;
  return html`<${Page}
    title=${it.name}
    list="volumes"
    badge=${html`<${State} state=${it.state} />`}
    actions=${actions}
  >
    ${
      it.reason &&
      html`<${Notice} tone="warn" title="Something is wrong with its drives"
        ><p><${Prose} text=${it.reason} /></p
      ><//>`
    }
    ${it.expires_at && html`<${Notice} tone="warn" title="It will be deleted"><p>It was the scratch of a composition whose lease ended, and is erased ${due(it.expires_at)}. ${isRaw ? "Until then, its drive can be composed again." : "Mounting it keeps it for good."}</p><//>`}
    ${findingsPanel(it.findings)}
    <div class="columns">
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
      <${Activity} about=${{ search: `volume ${name}`, tenant: it.tenant }} />
    </div>
  <//>`;
}
