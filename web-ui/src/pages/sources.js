// The list of sources, and one source.

import { html } from "../lib/html.js";
import { createSource, deleteSource, rotateSecret } from "../actions/sources.js";
import { useGet } from "../lib/live.js";
import { href, tenant } from "../lib/router.js";
import { isAtLeast, mayChange } from "../lib/session.js";
import { CREATED, LABELS, nameColumn } from "../ui/columns.js";
import { button } from "../ui/dialog.js";
import { ListPage } from "../ui/list.js";
import { Awaited, Facts, Page, Panel } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Prose, ago, code, link, links, tags } from "../ui/text.js";
import { Activity } from "./activity.js";

/** @param {Api.Source} source */
const kind = ({ kind, transport, read_only }) =>
  `${kind} over ${transport}${read_only ? ", read-only" : ""}`;

/** @type {import("../ui/table.js").Column<Api.Source>[]} */
const COLUMNS = [
  nameColumn("sources"),
  { title: "Kind", text: kind },
  { title: "Address", text: (it) => it.address, style: "prose" },
  { title: "To a GPU", text: (it) => (it.staged ? "through host memory" : "can be direct") },
  {
    title: "Compositions",
    text: (it) => it.compositions.join(" "),
    cell: (it) => links("compositions", it.compositions, 3),
  },
  LABELS,
  CREATED,
];

export function Sources() {
  const filters = [
    { key: "kind", options: ["nvmeof", "nfs", "lustre", "weka", "3fs", "s3"] },
    { key: "label", example: "key=value" },
  ];
  return html`<${ListPage}
    list="sources"
    scope=${{ tenant: tenant() }}
    filters=${filters}
    columns=${COLUMNS}
    id=${(/** @type {Api.Source} */ it) => it.name}
    lead="Remote storage that hosts mount, and object stores that they copy from and to."
    actions=${isAtLeast("admin") && button("New source…", createSource, "primary")}
    ifEmpty=${html`<p>Once an administrator has defined one, a composition can arrive with its data.</p>`}
  />`;
}

/** @type {import("../ui/table.js").Column<Api.Source["missing_clients"][number]>[]} */
const LACKS = [
  { title: "Host", cell: (it) => link("hosts", it.host) },
  { title: "Lacks", text: (it) => it.lacks, style: "prose" },
];

/** @param {{ name: string }} props */
export function Source({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Source>} */
  const { data: it, error } = useGet(["sources", name], { tenant: tenant() });
  if (!it) return html`<${Awaited} list="sources" name=${name} error=${error} />`;

  const facts = {
    Kind: kind(it),
    Address: code(it.address),
    Options: tags(it.options),
    Secret: it.has_secret && "Set, and never shown",
    "To a GPU": html`<${Prose}
      text=${it.staged ?? "it can be direct; a composition's paths say whether it is"}
    />`,
    Compositions: links("compositions", it.compositions),
    Labels: tags(it.labels),
    Created: html`${ago(it.created_at)} by ${it.created_by}`,
  };
  const compose = href(["compose"], it.kind === "s3" ? { store: name } : { source: name });
  const actions = html`${mayChange(it.tenant) && html`<a class="button" href=${compose}>Compose with it</a>`}
  ${isAtLeast("admin") && it.has_secret && button("New secret…", () => rotateSecret(it))}
  ${isAtLeast("admin") && button("Delete…", () => deleteSource(it), "danger")}`;
  return html`<${Page} title=${it.name} list="sources" actions=${actions}>
    ${
      it.missing_clients.length > 0 &&
      html`<${Panel} title="Hosts that cannot use it" isFlush>
        <${Table} label="Missing clients" columns=${LACKS} rows=${it.missing_clients} />
      <//>`
    }
    <div class="columns">
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
      <${Activity} about=${{ search: `source ${name}`, tenant: it.tenant }} />
    </div>
  <//>`;
}
