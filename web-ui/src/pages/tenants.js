// The list of tenants, and one tenant: what it may have, against what it holds.

import { html } from "../lib/html.js";
import { editTenant } from "../actions/tenants.js";
import { capital, memory, noun, number, period, tally } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { isAtLeast, seesAllTenants } from "../lib/session.js";
import { CREATED, nameColumn } from "../ui/columns.js";
import { button } from "../ui/dialog.js";
import { ListPage } from "../ui/list.js";
import { Meter } from "../ui/meter.js";
import { Awaited, Empty, Facts, Page, Panel } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { ago, links } from "../ui/text.js";
import { Activity } from "./activity.js";

const USUAL_GRACE = "24h";

/** @typedef {ReturnType<typeof allowances>[number]} Allowance */

/** @param {Api.Tenant} tenant */
function allowances({ settings, used }) {
  return (settings.quota ?? []).map(({ kind, model, count, size }, at) => {
    const [held, most] = [used[at] ?? 0, Number(size ?? count)];
    const inWords = kind === "memory" ? memory : number;
    const what = kind === "memory" ? "pooled memory" : `${model ? `${model} ` : ""}${noun(kind)}s`;
    return { what, held, most, amounts: `${inWords(held)} of ${inWords(most)}` };
  });
}

/** @param {Allowance} allowance */
const meter = ({ held, most }) =>
  html`<${Meter}
    claimed=${Math.min(held, most)}
    other=${Math.max(held - most, 0)}
    free=${Math.max(most - held, 0)}
  />`;

/**
 * A limit that is lowered takes nothing away, so a tenant can be over it.
 * @param {Allowance} allowance
 */
function fullness({ held, most }) {
  if (held > most) return html`<${State} state="warning">over<//>`;
  return held === most && html`<${State} state="claimed">reached<//>`;
}

/** @param {Api.Tenant} tenant */
function quota(tenant) {
  const all = allowances(tenant).map(
    (it) => html`<div>${meter(it)}<span>${it.amounts} ${it.what}</span>${fullness(it)}</div>`,
  );
  return all.length
    ? html`<div class="quota">${all}</div>`
    : html`<span class="muted">No limit</span>`;
}

/** @type {import("../ui/table.js").Column<Api.Tenant>[]} */
const COLUMNS = [
  nameColumn("tenants"),
  {
    title: "Holds, of its quota",
    text: (tenant) =>
      allowances(tenant)
        .map((it) => `${it.amounts} ${it.what}`)
        .join(", "),
    cell: quota,
    style: "prose",
  },
  {
    title: "Own hosts",
    text: (it) => it.settings.hosts?.join(" "),
    cell: (it) => links("hosts", it.settings.hosts ?? [], 2),
  },
  {
    title: "Reserved",
    text: (it) => it.settings.devices?.join(" "),
    cell: (it) => tally(it.settings.devices ?? []),
    style: "prose",
  },
  {
    title: "Longest lease",
    text: ({ settings }) => settings.max_lease && period(settings.max_lease),
  },
  { title: "Grace", text: (it) => period(it.settings.grace ?? USUAL_GRACE) },
  CREATED,
];

export function Tenants() {
  return html`<${ListPage}
    list="tenants"
    columns=${COLUMNS}
    id=${(/** @type {Api.Tenant} */ it) => it.name}
    lead="The teams that share the pool, and what each may have."
    actions=${isAtLeast("admin") && button("New tenant…", () => editTenant(), "primary")}
  />`;
}

/** @type {import("../ui/table.js").Column<Allowance>[]} */
const QUOTA = [
  { title: "Of", text: (it) => capital(it.what), style: "prose" },
  { title: "Holds", text: (it) => it.amounts, style: "figure" },
  { title: "Share", cell: meter, style: "bar" },
  { title: "Limit", cell: fullness, isOptional: true },
];

/** @param {{ name: string }} props */
export function Tenant({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Tenant>} */
  const { data: it, error } = useGet(["tenants", name]);
  if (!it) return html`<${Awaited} list="tenants" name=${name} error=${error} />`;

  const { hosts = [], devices = [], max_lease, grace } = it.settings;
  const facts = {
    "Own hosts": links("hosts", hosts, 100) ?? "none, so it uses any that no tenant owns",
    "Reserved devices": links("devices", devices, 100) ?? "none",
    "Longest lease": max_lease ? period(max_lease) : "no limit",
    Grace: `scratch is kept for ${period(grace ?? USUAL_GRACE)} after a lease ends`,
    Created: ago(it.created_at),
  };
  /** @param {string} list */
  const its = (list) =>
    html`<a class="button" href=${href([list], { tenant: name })}>Its ${list}</a>`;
  const actions = [
    its("compositions"),
    isAtLeast("admin") && [its("tokens"), button("Edit…", () => editTenant(it))],
  ];
  const rows = allowances(it);
  return html`<${Page} title=${it.name} list=${seesAllTenants() && "tenants"} actions=${actions}>
    <div class="columns">
      <${Panel} title="Quota" aside=${rows.length > 0 && "Volumes and regions count"} isFlush>
        ${
          rows.length
            ? html`<${Table} label="Limits" columns=${QUOTA} rows=${rows} />`
            : html`<${Empty} icon="tenants" title="It may have whatever is free" />`
        }
      <//>
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
    </div>
    <${Activity} about=${{ tenant: name }} />
  <//>`;
}
