// One device, from each side.

import { html } from "../lib/html.js";
import { deviceActions } from "../actions/devices.js";
import { memory, noun, size, span, width } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { hues, ownerOf, owners } from "../map/rack.js";
import { Chunks } from "../map/slots.js";
import { findingsPanel } from "../ui/findings.js";
import { Awaited, Facts, Notice, Page, Panel, whenLoaded } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, ago, code, link, links, yesOrNo } from "../ui/text.js";
import { Progress, waiting } from "./claims.js";
import { ownerLink } from "./devices.js";
import { Activity } from "./activity.js";

/** @param {{ name: string }} props */
export function Device({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Device>} */
  const { data: device, error } = useGet(["devices", name]);
  /** @type {import("../lib/live.js").Live<Api.DeviceViews>} */
  const views = useGet(device ? ["devices", device.id, "views"] : null);
  if (!device) return html`<${Awaited} list="devices" name=${name} error=${error} />`;

  const facts = {
    Kind: noun(device.kind),
    Model: device.model,
    Vendor: device.vendor,
    "PCI id": code(device.pci_id),
    Serial: code(device.serial) ?? "not yet read",
    UUID: code(device.uuid),
    Size: size(device),
    BARs: device.bars_bytes.map(memory).join(", "),
    "Rated power": device.power_watts ? `${device.power_watts} W` : null,
    Volume: link("volumes", device.volume, device.tenant),
    "Reserved for": link("tenants", device.reserved_for),
    "Lent with": links("devices", device.shares_port_with),
    "May hold data": yesOrNo(device.needs_cleaning),
  };
  /** @type {(title: string, why: string | null | undefined) => Content} */
  const notice = (title, why) =>
    why &&
    html`<${Notice} tone="warn" title=${title}
      ><p><${Prose} text=${why} /></p
    ><//>`;
  const { reason, quarantine, maintenance } = device;
  const isSaid =
    [quarantine, maintenance].includes(reason) ||
    (device.state === "reserved" && (device.volume || device.reserved_for));
  const actions = html`<a class="button" href=${href(["map"], { fabric: device.fabric })}
      >Show on the map</a
    >${deviceActions(device)}`;
  return html`<${Page}
    title=${device.id}
    list="devices"
    badge=${html`<${State} state=${device.state} />`}
    actions=${actions}
    lead=${html`${device.model}, in slot ${device.slot} of ${device.chassis}`}
  >
    ${notice("Quarantined", quarantine)} ${notice("In maintenance", maintenance)}
    ${!isSaid && notice(`Why it is ${device.state}`, reason)}
    ${device.memory && html`<${MemoryPanel} device=${device} />`}
    ${whenLoaded(views, (data) => html`<${Sides} device=${device} views=${data} />`)}
    ${findingsPanel(device.findings)}
    <div class="columns">
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
      <${Activity} about=${{ device: device.id }} />
    </div>
  <//>`;
}

/** @param {{ device: Api.Device, views: Api.DeviceViews }} props */
function Sides({ device, views }) {
  const measured = device.telemetry;
  const bindings = views.switch.bindings.map(
    ({ host, upstream, slot, span: range }) =>
      html`<div>
        ${link("hosts", host) ?? "an unknown host"} at
        ${code(upstream)}${slot != null && `, its slot ${slot}`}${range && html`<div class="muted">${span(range)}</div>`}
      </div>`,
  );
  const atSwitch = {
    Fabric: link("fabrics", device.fabric),
    Port: code(device.port),
    State: html`<${State} state=${views.switch.state} />`,
    Why: views.switch.reason,
    "Bound to": bindings.length > 0 && bindings,
    Link:
      width(measured) +
      (measured?.lanes && measured.lanes < (measured.max_lanes ?? 0)
        ? ` of ×${measured.max_lanes}`
        : ""),
    Errors: measured?.errors,
    Firmware: measured?.firmware,
    Power: measured?.watts != null && `${measured.watts} W`,
    Temperature: measured?.celsius != null && `${measured.celsius} °C`,
  };
  const hosts = views.hosts.map((it) => ({
    Host: link("hosts", it.host),
    Chunks: it.span && span(it.span),
    State:
      it.ready === false
        ? html`<${State} state="warning">not ready<//>`
        : html`<${State} state=${it.ready ? "ready" : "unknown"} />`,
    Says: html`<${Prose} text=${it.says} />`,
    Address: code(it.address),
    Slot: it.slot,
    File: code(it.device_path),
    "NUMA node": it.numa_node,
    "In use": it.in_use != null && yesOrNo(it.in_use),
  }));
  const claims = views.claims.map(({ claim, composition, tenant }) => ({
    For: link("compositions", composition, tenant) ?? "cleaning",
    Host: link("hosts", claim.host),
    Phase: html`<${Progress} claim=${claim} />`,
    Since: ago(claim.since),
    "Waiting for": waiting(claim),
  }));
  const isHidden = device.state === "claimed" && claims.length === 0;
  /** @type {(all: Record<string, Content>[], otherwise: string) => Content} */
  const each = (all, otherwise) =>
    all.length
      ? all.map((facts) => html`<${Facts} of=${facts} />`)
      : html`<p class="muted">${isHidden ? "It is another tenant's." : otherwise}</p>`;
  return html`<div class="sides">
    <${Panel} title="The switch's view"><${Facts} of=${atSwitch} /><//>
    <${Panel} title="The host's view">${each(hosts, "No host has been told of it.")}<//>
    <${Panel} title="The claim">${each(claims, "Nothing claims it.")}<//>
  </div>`;
}

/** @param {{ device: Api.Device }} props */
function MemoryPanel({ device }) {
  const facts = device.memory;
  if (!facts) return null;
  /** @type {import("../ui/table.js").Column<Api.Piece>[]} */
  const columns = [
    { title: "Offset", text: (it) => memory(it.offset_bytes), style: "figure" },
    { title: "Size", text: (it) => memory(it.size_bytes), style: "figure" },
    { title: "State", cell: (it) => html`<${State} state=${it.state} />` },
    { title: "Owner", cell: (it) => ownerLink(ownerOf(it)) },
    { title: "Hosts", cell: (it) => links("hosts", it.hosts) },
    { title: "Note", text: (it) => it.reason, style: "prose", isOptional: true },
  ];
  const aside = `${memory(device.free_bytes ?? 0)} free · ${facts.partitioning}, in chunks of ${memory(facts.chunk_bytes)}`;
  return html`<${Panel} title="Chunks" aside=${aside} isFlush>
    <div class="body large">
      <${Chunks} device=${device} look=${{ colour: "owner", hues: hues(owners([device])) }} />
    </div>
    ${facts.pieces.length > 0 && html`<${Table} label="Pieces" columns=${columns} rows=${facts.pieces} />`}
  <//>`;
}
