// The list of devices.

import { kinds, memory, noun } from "../lib/format.js";
import { html } from "../lib/html.js";
import { owners } from "../map/rack.js";
import { ListPage } from "../ui/list.js";
import { State } from "../ui/state.js";
import { link, links, some } from "../ui/text.js";

const STATES = "free claimed reserved dirty foreign quarantined maintenance unreachable".split(" ");

/** @param {import("../map/rack.js").Owner | undefined} owner */
export const ownerLink = (owner) => owner && link(owner.list, owner.name, owner.tenant);

/** @param {Api.Device} device */
function note({ state, reason, quarantine, maintenance, findings, volume, reserved_for }) {
  const withheld = quarantine ?? maintenance;
  const usual = state === "reserved" && volume ? null : reason;
  const aside = reserved_for && `it is set aside for ${reserved_for}`;
  return usual ?? findings[0]?.detail ?? (withheld ? `it will be withheld: ${withheld}` : aside);
}

/** @type {import("../ui/table.js").Column<Api.Device>[]} */
export const DEVICE_COLUMNS = [
  { title: "Device", text: (it) => it.id, cell: (it) => link("devices", it.id) },
  { title: "Kind", text: (it) => it.kind, cell: null },
  {
    title: "Model",
    text: (it) => it.model,
    cell: (it) => html`<span class="brief" title=${it.model}>${it.model}</span>`,
  },
  { title: "State", text: (it) => it.state, cell: (it) => html`<${State} state=${it.state} />` },
  {
    title: "Owner",
    text: (it) =>
      owners([it])
        .map((owner) => owner.name)
        .join(" "),
    cell: (it) => some(owners([it]).map(ownerLink), 1),
  },
  { title: "Host", text: (it) => it.hosts.join(" "), cell: (it) => links("hosts", it.hosts, 1) },
  { title: "Fabric", text: (it) => it.fabric, cell: (it) => link("fabrics", it.fabric) },
  { title: "Place", cell: (it) => html`${it.chassis} <span class="muted">/ ${it.slot}</span>` },
  { title: "Chassis", text: (it) => it.chassis, cell: null },
  { title: "Slot", text: (it) => it.slot, cell: null },
  {
    title: "Free",
    cell: (it) => it.memory && memory(it.free_bytes ?? 0),
    style: "figure",
    isOptional: true,
  },
  { title: "Note", text: note, style: "prose", isOptional: true },
  { title: "Reserved for", text: (it) => it.reserved_for, cell: null },
  { title: "Vendor", text: (it) => it.vendor, cell: null },
  { title: "Serial", text: (it) => it.serial, cell: null },
  { title: "UUID", text: (it) => it.uuid, cell: null },
  { title: "Size in bytes", text: (it) => it.size_bytes, cell: null },
  { title: "Free bytes", text: (it) => it.free_bytes, cell: null },
];

export function Devices() {
  const filters = [
    { key: "kind", options: kinds.map((kind) => [kind, noun(kind)]) },
    { key: "state", options: STATES },
    { key: "model" },
    { key: "host" },
    { key: "fabric" },
  ];
  return html`<${ListPage}
    list="devices"
    filters=${filters}
    columns=${DEVICE_COLUMNS}
    id=${(/** @type {Api.Device} */ it) => it.id}
    lead="Everything that sits in a slot."
    ifEmpty=${html`<p>They appear when a fabric's agent first reports.</p>`}
  />`;
}
