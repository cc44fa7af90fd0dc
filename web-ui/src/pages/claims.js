// A composition's claims, mounts, memory and paths, be they real or a dry run's.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { capacity, distinct, memory, rate } from "../lib/format.js";
import { Choice } from "../ui/form.js";
import { Matrix, measurement } from "../ui/matrix.js";
import { State } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, code, link, links } from "../ui/text.js";

const WAY_UP = ["bound", "enumerated", "driver ready", "ready"];
const WAY_DOWN = ["draining", "cleaning", "unbinding"];

/** @param {{ waiting_for?: string | null }} thing */
export const waiting = ({ waiting_for }) =>
  waiting_for ? html`<${Prose} text=${waiting_for} isClause />` : null;

/** @param {{ phase: string, waiting_for?: string | null, code?: string | null }} thing */
function phase({ phase, waiting_for, code }) {
  if (phase === "ready" && waiting_for) return html`<${State} state="degraded">faulty<//>`;
  return html`<${State} state=${code ? "stuck" : phase}>${phase}<//>`;
}

/**
 * Its phase and, while it is on its way up or down, the steps that it has passed.
 * @param {{ claim: Api.Claim }} props
 */
export function Progress({ claim }) {
  if (claim.phase === "ready") {
    return html`${phase(claim)}${claim.unconfirmed && " unconfirmed"}${claim.leaving && " to leave"}`;
  }
  const steps = WAY_DOWN.includes(claim.phase) ? WAY_DOWN : WAY_UP;
  const passed =
    steps === WAY_UP
      ? WAY_UP.indexOf(
          claim.reached === "advertised"
            ? "driver ready"
            : (claim.reached?.replace("_", " ") ?? ""),
        ) + 1
      : WAY_DOWN.indexOf(claim.phase);
  const said = `${passed} of ${steps.length} steps: ${steps.join(", ")}`;
  return html`<span class="progress">
    ${phase(claim)}
    <span class="steps" role="img" aria-label=${said} title=${said}>
      ${steps.map((_, at) => html`<i class=${at < passed ? "passed" : ""} />`)}
    </span>
  </span>`;
}

/** @param {Api.Claim} claim */
function what({ model, size_bytes, region, volume }) {
  const of = region ? ` of region ${region}` : volume ? `, in volume ${volume}` : "";
  return (size_bytes ? memory(size_bytes) : model) + of;
}

/** @param {{ composition: Api.Composition }} props */
export function Claims({ composition: { claims, hosts } }) {
  /** @type {import("../ui/table.js").Column<Api.Claim>[]} */
  const columns = [
    { title: "Device", cell: (it) => link("devices", it.device) },
    { title: "What", text: what, style: "prose" },
    { title: "Chassis", text: (it) => it.chassis },
    {
      title: "Host",
      cell: (it) =>
        html`${link("hosts", it.host)}${it.moving_to && html` → ${link("hosts", it.moving_to)}`}`,
    },
    { title: "Phase", cell: (it) => html`<${Progress} claim=${it} />` },
    { title: "Waiting for", cell: waiting, style: "prose", isOptional: true },
    {
      title: "On the host",
      cell: (it) =>
        code(it.device_path ?? it.address) ?? (it.numa_node != null && `NUMA node ${it.numa_node}`),
      isOptional: true,
    },
  ];
  // Among many hosts, those that are not ready must not be pages away.
  const rows =
    hosts.length > 4 ? claims.toSorted((a, b) => +!a.waiting_for - +!b.waiting_for) : claims;
  return html`<${Table}
    label="Claims"
    columns=${columns}
    rows=${rows}
    id=${(/** @type {Api.Claim} */ it) => `${it.device} ${it.host} ${it.offset_bytes}`}
  />`;
}

/** @param {{ composition: Api.Composition }} props */
export function Mounts({ composition: { mounts, tenant } }) {
  /** @type {import("../ui/table.js").Column<Api.Composition["mounts"][number]>[]} */
  const columns = [
    { title: "Mount", cell: (it) => code(it.mount) },
    { title: "Host", cell: (it) => link("hosts", it.host) },
    {
      title: "Of",
      cell: (it) =>
        link("volumes", it.volume, tenant) ?? link("sources", it.source, tenant) ?? "scratch",
    },
    { title: "Drives", cell: (it) => links("devices", it.drives, 3) },
    {
      title: "Format",
      text: (it) =>
        [
          it.size_bytes && capacity(it.size_bytes),
          it.filesystem,
          it.raid,
          it.read_only && "read-only",
        ]
          .filter(Boolean)
          .join(", "),
    },
    {
      title: "Estimated ceiling",
      text: (it) => it.estimated_ceiling && rate(it.estimated_ceiling.bytes_per_second),
      style: "figure",
    },
    {
      title: "Phase",
      cell: (it) => (it.verifying ? html`<${State} state="preparing">measuring<//>` : phase(it)),
    },
    { title: "Waiting for", cell: waiting, style: "prose", isOptional: true },
    {
      title: "Measured",
      cell: (it) => it.verified && measurement(it.verified),
      style: "prose",
      isOptional: true,
    },
  ];
  return html`<${Table} label="Mounts" columns=${columns} rows=${mounts} />`;
}

/** @param {{ composition: Api.Composition }} props */
export function Memory({ composition: { memory: entries = [], tenant } }) {
  /** @type {import("../ui/table.js").Column<(typeof entries)[number]>[]} */
  const columns = [
    { title: "Size", text: (it) => memory(it.size_bytes) },
    { title: "Host", cell: (it) => link("hosts", it.host) },
    {
      title: "As",
      text: (it) =>
        [it.mode, it.interleave > 1 && `${it.interleave}-way`, it.read_only && "read-only"]
          .filter(Boolean)
          .join(", "),
    },
    { title: "Region", cell: (it) => link("regions", it.region, tenant), isOptional: true },
    {
      title: "On the host",
      text: (it) =>
        [...it.numa_nodes.map((node) => `NUMA node ${node}`), ...it.device_paths].join(", "),
      style: "prose",
    },
    { title: "Phase", cell: phase },
    { title: "Note", text: (it) => it.rounding, style: "prose", isOptional: true },
  ];
  return html`<${Table} label="Memory" columns=${columns} rows=${entries} />`;
}

/** @type {Record<string, string>} */
const GROUPS = { mount: "Storage and NICs", nic: "Storage and NICs", gpu: "Other GPUs" };

/** @param {{ composition: Api.Composition }} props */
export function Paths({ composition: { paths } }) {
  const hosts = distinct(paths.map((path) => path.host));
  const [wanted, setHost] = useState("");
  const host = hosts.includes(wanted) ? wanted : hosts[0];
  const shown = paths
    .filter((it) => it.host === host)
    .map((it) => ({ ...it, group: GROUPS[it.kind] ?? it.kind }));
  /** @param {string} name */
  const label = (name) =>
    paths.some((it) => it.host === name && it.verdict !== "ready")
      ? `${name} (has findings)`
      : name;
  return html`<div class="stack">
    ${hosts.length > 1 && html`<${Choice} label="On host" options=${hosts.map((it) => [it, label(it)])} value=${host} onValue=${setHost} />`}
    <${Matrix} paths=${shown} />
  </div>`;
}

/** @param {Api.Composition} composition */
export function findingsOf({ mounts, memory = [] }) {
  return [...mounts, ...memory].flatMap((it) => it.findings);
}
