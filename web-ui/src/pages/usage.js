// What tenants have held over some days, and what they hold now without using it.

import { html } from "../lib/html.js";
import { byName, capital, distinct, kinds, noun, number, tally } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { adjust, place } from "../lib/router.js";
import { seesAllTenants } from "../lib/session.js";
import { Export } from "../ui/export.js";
import { Segments } from "../ui/form.js";
import { FilterControl } from "../ui/list.js";
import { Meter } from "../ui/meter.js";
import { Empty, Page, Panel, whenLoaded } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { ago, link, links } from "../ui/text.js";

/** @template T @typedef {import("../ui/table.js").Column<T>} Column */

/** The most idle devices that a report names. */
const IDLE_LIMIT = 1000;

/** @param {string} kind */
const unit = (kind) => (kind === "memory" ? "GiB-hours" : "device-hours");
/** @param {string} kind */
const plural = (kind) => (kind === "memory" ? "Pooled memory" : `${capital(noun(kind))}s`);
/** @param {Api.Usage[]} items */
const sum = (items) => items.reduce((all, it) => all + it.hours, 0);

/** @param {number} amount */
function hours(amount) {
  if (amount > 0 && amount < 0.05) return "< 0.1";
  const [whole, tenths] = amount.toFixed(1).split(".");
  return `${number(Number(whole))}.${tenths}`;
}

/** The usual ranges. The director counts days in UTC. @returns {Record<string, string[]>} */
function ranges() {
  const now = new Date();
  const [year, month, today] = [now.getUTCFullYear(), now.getUTCMonth(), now.getUTCDate()];
  /** @type {(month: number, day: number) => string} */
  const date = (month, day) => new Date(Date.UTC(year, month, day)).toJSON().slice(0, 10);
  return {
    "This month": [date(month, 1), date(month, today)],
    "Last month": [date(month - 1, 1), date(month, 0)],
    "Last 7 days": [date(month, today - 6), date(month, today)],
  };
}

export function Usage() {
  const { query } = place.value;
  /** @type {import("../lib/live.js").Live<Api.UsageReport>} */
  const report = useGet(["usage"], { from: query.from, to: query.to });
  const usual = ranges();
  const [from, to] = [
    query.from ?? report.data?.from ?? usual["This month"][0],
    query.to ?? report.data?.to ?? usual["This month"][1],
  ];
  const day = (/** @type {string} */ key, /** @type {string} */ value) =>
    html`<${FilterControl}
      filter=${{ key, type: "date" }}
      value=${value}
      onValue=${(/** @type {string} */ it) => it && adjust({ [key]: it })}
    />`;
  const who = seesAllTenants() ? "each tenant has" : "your tenant has";
  return html`<${Page} title="Usage" lead="What ${who} held, in use or not. Days are in UTC.">
    <div class="filters days">
      ${day("from", from)}${day("to", to)}
      <${Segments}
        label="Usual ranges"
        options=${Object.keys(usual).map((it) => [it, it])}
        value=${Object.keys(usual).find((it) => usual[it][0] === from && usual[it][1] === to)}
        onValue=${(/** @type {string} */ it) => adjust({ from: usual[it][0], to: usual[it][1] })}
      />
    </div>
    ${whenLoaded(
      report,
      (data) =>
        html`<div class="stack panels" aria-busy=${report.isStale}>
          <${Hours} report=${data} /><${Idle} devices=${data.idle} />
        </div>`,
    )}
  <//>`;
}

/** @param {{ report: Api.UsageReport }} props */
function Hours({ report: { from, to, items } }) {
  const byKind = Map.groupBy(items, (it) => String(it.kind));
  const totals = new Map([...byKind].map(([kind, all]) => [kind, sum(all)]));
  /** @param {Api.Usage} it */
  const share = ({ kind, hours }) =>
    html`<${Meter} claimed=${hours} free=${(totals.get(kind) ?? 0) - hours} other=${0} />`;
  /** @type {Column<Api.Usage>[]} */
  const columns = [
    { title: "From", text: () => from, cell: null },
    { title: "To", text: () => to, cell: null },
    { title: "Tenant", text: (it) => it.tenant, cell: (it) => link("tenants", it.tenant) },
    { title: "Kind", text: (it) => it.kind, cell: (it) => plural(it.kind) },
    { title: "Model", text: (it) => it.model, style: "prose" },
    { title: "Hours", text: (it) => it.hours, cell: (it) => hours(it.hours), style: "figure" },
    { title: "Unit", text: (it) => unit(it.kind) },
    { title: "Share of its kind", cell: share, style: "bar" },
  ];
  const cards = distinct([...kinds, ...totals.keys()])
    .filter((kind) => totals.has(kind))
    .map(
      (kind) =>
        html`<div class="card">
          <h2>${plural(kind)}</h2>
          <p class="figure">${hours(totals.get(kind) ?? 0)} <small>${unit(kind)}</small></p>
        </div>`,
    );
  const save = html`<${Export}
    name="usage-${from}-to-${to}"
    load=${async () => ({ items })}
    columns=${columns}
    style="small"
  />`;
  return html`${cards.length > 0 && html`<div class="cards">${cards}</div>`}
    <${Panel} title="By tenant and model" aside=${items.length > 0 && save} isFlush>
      ${
        items.length
          ? html`<${Table} label="Hours" columns=${columns} rows=${items} />`
          : html`<${Empty} icon="usage" title="Nothing was held on these days" />`
      }
    <//>`;
}

/** One row is one composition's idle devices, the longest idle first. @type {Column<Api.IdleDevice[]>[]} */
const IDLE = [
  { title: "Composition", cell: ([it]) => link("compositions", it.composition, it.tenant) },
  { title: "Idle", text: (all) => tally(all.map((it) => it.device).sort()), style: "prose" },
  { title: "Devices", cell: (all) => links("devices", all.map((it) => it.device).sort(byName), 4) },
  {
    title: "Hosts",
    cell: (all) => links("hosts", distinct(all.map((it) => it.host)).sort(byName), 2),
  },
  { title: "Idle since", cell: ([it]) => ago(it.since) },
];

/** @type {Column<Api.IdleDevice>[]} */
const IDLE_EXPORT = /** @type {const} */ ([
  "tenant",
  "composition",
  "host",
  "device",
  "model",
  "since",
]).map((key) => ({ title: capital(key), text: (it) => it[key] }));

/** @param {{ devices: Api.IdleDevice[] }} props */
function Idle({ devices }) {
  const rows = [...Map.groupBy(devices, (it) => `${it.tenant}/${it.composition}`).values()];
  const aside = html`${devices.length < IDLE_LIMIT ? "Ready, but open in no process" : `The ${number(IDLE_LIMIT)} that have been idle longest`}
    <${Export}
      name="idle-devices"
      load=${async () => ({ items: devices })}
      columns=${IDLE_EXPORT}
      style="small"
    />`;
  return html`<${Panel} title="Idle now" aside=${rows.length > 0 && aside} isFlush>
    ${
      rows.length
        ? html`<${Table} label="Idle devices" columns=${IDLE} rows=${rows} />`
        : html`<${Empty} icon="good" title="No composed device is idle" />`
    }
  <//>`;
}
