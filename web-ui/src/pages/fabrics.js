// The list of fabrics, and one fabric.

import { html } from "../lib/html.js";
import { chassisAction, fabricAction } from "../actions/fabrics.js";
import { countOf, number, tally, width } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { href } from "../lib/router.js";
import { isAtLeast } from "../lib/session.js";
import { findingsPanel } from "../ui/findings.js";
import { ListPage } from "../ui/list.js";
import { Awaited, Facts, Notice, Page, Panel } from "../ui/page.js";
import { State, adoption } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, code, link } from "../ui/text.js";

/** @param {Api.FabricChassis[]} chassis */
const contents = (chassis) => chassis.flatMap((it) => it.slots).flatMap((slot) => slot.devices);

/** @param {string[]} ids */
function stock(ids) {
  const memory = ids.filter((id) => id.startsWith("memory-")).length;
  return [tally(ids), memory && countOf(memory, "memory device")].filter(Boolean).join(", ");
}

/** @type {import("../ui/table.js").Column<Api.Fabric>[]} */
const COLUMNS = [
  { title: "Name", text: (it) => it.name, cell: (it) => link("fabrics", it.name) },
  {
    title: "Agent",
    text: (it) => it.agent.state,
    cell: (it) => html`<${State} state=${it.agent.state} />`,
  },
  { title: "State", text: adoption, cell: (it) => html`<${State} state=${adoption(it)} />` },
  { title: "Driver", text: (it) => it.driver },
  { title: "Hosts", text: (it) => it.adapters.length, style: "figure" },
  { title: "Chassis", text: (it) => it.chassis.length, style: "figure" },
  { title: "Devices", text: (it) => stock(contents(it.chassis)), style: "prose" },
  { title: "Agent version", text: (it) => it.agent.version, cell: null },
];

export function Fabrics() {
  return html`<${ListPage}
    list="fabrics"
    filters=${[]}
    columns=${COLUMNS}
    id=${(/** @type {Api.Fabric} */ it) => it.name}
    lead="Switches and links, each set under one agent."
    ifEmpty=${html`<p>Run <code>laneyard fabrics enrol NAME</code>, and start the agent with what that prints.</p>`}
  />`;
}

/** @param {{ name: string }} props */
export function Fabric({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Fabric>} */
  const { data: fabric, error } = useGet(["fabrics", name]);
  if (!fabric) return html`<${Awaited} list="fabrics" name=${name} error=${error} />`;

  const abilities = Object.entries(fabric.capabilities ?? {}).filter(([, can]) => can);
  const facts = {
    Agent: html`<${State} state=${fabric.agent.state} /> ${fabric.agent.version}`,
    Driver: fabric.driver,
    Supports: abilities.map(([what]) => what.replace("_", "-")).join(", "),
    Switches: fabric.switches.map((it) => it.name).join(", "),
    Devices: html`<a href=${href(["devices"], { fabric: name })}
      >${stock(contents(fabric.chassis)) || "none"}</a
    >`,
  };
  const cables = [
    ...fabric.adapters.map((it) => ({
      port: it.port,
      to: link("hosts", it.host),
      width: width(fabric.telemetry?.[it.port]),
    })),
    ...fabric.links.map((it) => ({ port: it.from, to: code(it.to), width: width(it) })),
  ];
  /** @type {import("../ui/table.js").Column<(typeof cables)[number]>[]} */
  const cableColumns = [
    { title: "Port", cell: (it) => code(it.port) },
    { title: "Cabled to", cell: (it) => it.to },
    { title: "Width", text: (it) => it.width, isOptional: true },
  ];
  /** @type {import("../ui/table.js").Column<Api.FabricChassis>[]} */
  const chassisColumns = [
    { title: "Chassis", text: (it) => it.name },
    { title: "Slots", text: (it) => it.slots.length, style: "figure" },
    { title: "Devices", text: (it) => stock(contents([it])), style: "prose" },
    { title: "Power lent", text: (it) => `${number(it.power_lent_watts)} W`, style: "figure" },
    {
      title: "Budget",
      text: (it) => it.power_budget_watts && `${number(it.power_budget_watts)} W`,
      style: "figure",
      isOptional: true,
    },
    { title: "Maintenance", text: (it) => it.maintenance, style: "prose", isOptional: true },
    {
      title: "Action",
      cell: (it) => isAtLeast("operator") && chassisAction(fabric, it),
      style: "figure",
      isOptional: true,
    },
  ];
  const readings = Object.entries(fabric.telemetry ?? {});
  const actions = html`<a class="button" href=${href(["map"], { fabric: name })}>Show on the map</a>
    ${fabricAction(fabric)}`;
  return html`<${Page}
    title=${fabric.name}
    list="fabrics"
    badge=${html`<${State} state=${adoption(fabric)} />`}
    actions=${actions}
  >
    ${
      fabric.agent.problem &&
      html`<${Notice} tone="bad" title="Its agent cannot act"
        ><p><${Prose} text=${fabric.agent.problem} /></p
      ><//>`
    }
    ${!fabric.adopted && html`<${Notice} tone="paused" title="It is only observed"><p>Nothing on it is lent or changed until it is adopted.</p><//>`}
    ${findingsPanel(fabric.findings)}
    <div class="columns">
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
      <${Panel} title="Cabling" isFlush
        ><${Table} label="Cables" columns=${cableColumns} rows=${cables}
      /><//>
    </div>
    <${Panel} title="Chassis" isFlush
      ><${Table} label="Its chassis" columns=${chassisColumns} rows=${fabric.chassis}
    /><//>
    ${readings.length > 0 && html`<${Panel} title="Telemetry" isFlush><${Table} label="Readings" columns=${READINGS} rows=${readings} /><//>`}
  <//>`;
}

/** @type {import("../ui/table.js").Column<[string, Api.Telemetry]>[]} */
const READINGS = [
  { title: "Switch or port", cell: ([name]) => code(name) },
  { title: "Link", text: ([, it]) => width(it), isOptional: true },
  { title: "Set up for", text: ([, it]) => width({ lanes: it.max_lanes }), isOptional: true },
  { title: "Errors", text: ([, it]) => it.errors, style: "figure", isOptional: true },
  { title: "Firmware", text: ([, it]) => it.firmware, isOptional: true },
  { title: "Watts", text: ([, it]) => it.watts, style: "figure", isOptional: true },
  { title: "°C", text: ([, it]) => it.celsius, style: "figure", isOptional: true },
];
