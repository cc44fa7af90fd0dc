// The list of hosts, and one host.

import { html } from "../lib/html.js";
import { hostActions } from "../actions/hosts.js";
import { gather } from "../lib/api.js";
import { distinct, memory, pairs, tally } from "../lib/format.js";
import { useGet, useLive } from "../lib/live.js";
import { href, tenant } from "../lib/router.js";
import { mayChange } from "../lib/session.js";
import { findingsPanel } from "../ui/findings.js";
import { ListPage } from "../ui/list.js";
import { Awaited, Empty, Facts, Notice, Page, Panel, whenLoaded } from "../ui/page.js";
import { State, hostState } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, code, link, links, tags, yesOrNo } from "../ui/text.js";
import { DEVICE_COLUMNS } from "./devices.js";
import { Activity } from "./activity.js";

/** @param {Api.Host} host */
function notes({ cleaning, closed, keep_off, restarting, findings }) {
  const roles = [
    cleaning && "cleaning host",
    keep_off && "keep off",
    restarting && "restarting",
    closed && `closed to tenant ${tenant()}`,
  ];
  const found = findings
    .map((it) => it.code)
    .filter((it) => !["agent_away", "no_agent"].includes(it));
  return distinct([...roles, ...found.map((it) => it.replaceAll("_", " "))].filter(Boolean)).join(
    ", ",
  );
}

/** @param {Api.Host} host */
const fabrics = (host) => host.adapters.map((adapter) => adapter.fabric);

/** @type {import("../ui/table.js").Column<Api.Host>[]} */
const COLUMNS = [
  { title: "Name", text: (it) => it.name, cell: (it) => link("hosts", it.name) },
  { title: "Agent", text: hostState, cell: (it) => html`<${State} state=${hostState(it)} />` },
  {
    title: "Fabrics",
    text: (it) => fabrics(it).join(" "),
    cell: (it) => links("fabrics", fabrics(it)),
  },
  { title: "Devices", text: (it) => tally(it.devices), style: "prose" },
  {
    title: "Pooled memory",
    cell: (it) => (it.claimed_memory_bytes ? memory(it.claimed_memory_bytes) : null),
    style: "figure",
  },
  { title: "Pooled memory in bytes", text: (it) => it.claimed_memory_bytes, cell: null },
  {
    title: "Compositions",
    text: (it) => it.compositions.join(" "),
    cell: (it) => links("compositions", it.compositions, 2),
  },
  {
    title: "Labels",
    text: (it) => pairs(it.labels).join(", "),
    cell: (it) => tags(it.labels),
    style: "prose",
  },
  { title: "Notes", text: notes, style: "prose", isOptional: true },
  { title: "Closed because", text: (it) => it.closed, cell: null },
  { title: "Kernel", text: (it) => it.kernel, cell: null },
  { title: "Agent version", text: (it) => it.agent.version, cell: null },
];

export function Hosts() {
  const filters = [{ key: "fabric" }, { key: "label", example: "key=value" }];
  return html`<${ListPage}
    list="hosts"
    scope=${{ tenant: tenant() }}
    filters=${filters}
    columns=${COLUMNS}
    id=${(/** @type {Api.Host} */ it) => it.name}
    lead="The servers that devices are lent to."
    ifEmpty=${html`<p>Run <code>laneyard hosts enrol NAME</code>, and start the agent with what that prints.</p>`}
  />`;
}

/** @param {{ name: string }} props */
export function Host({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Host>} */
  const { data: host, error } = useGet(["hosts", name], { tenant: tenant() });
  /** @type {import("../lib/live.js").Live<Api.HostCheck>} */
  const check = useGet(host ? ["hosts", name, "check"] : null);
  const devices = useLive(() => gather("devices", { host: name }), host ? name : null);
  if (!host) return html`<${Awaited} list="hosts" name=${name} error=${error} />`;

  const facts = {
    Agent: [host.agent.version, host.agent.problem].filter(Boolean).join(": "),
    Kernel: host.kernel,
    Labels: tags(host.labels),
    "Cabled to": host.adapters.map(
      (it) => html`<div>${link("fabrics", it.fabric)} at ${code(it.port)}</div>`,
    ),
    "Hot-plug": yesOrNo(host.hot_plug),
    "Hot-plug ports": host.ports.length,
    Gated: yesOrNo(host.gated),
    "Device limit": host.max_devices,
    Power: host.power,
    "Its own RAM": host.memory?.ordinary_bytes ? memory(host.memory.ordinary_bytes) : null,
    "Pooled memory": host.claimed_memory_bytes ? memory(host.claimed_memory_bytes) : null,
    Compositions: links("compositions", host.compositions),
    Notes: notes(host),
  };
  /** @type {import("../ui/table.js").Column<Api.HostCheck["models"][number]>[]} */
  const fits = [
    { title: "Model", text: (it) => it.model, style: "prose" },
    { title: "Fits at once", text: (it) => `${it.fits} of ${it.in_reach}`, style: "figure" },
    {
      title: "Limit",
      text: (it) => it.limit ?? (it.bars_known ? null : "BARs not yet known"),
      style: "prose",
      isOptional: true,
    },
  ];
  const columns = DEVICE_COLUMNS.filter((column) => column.title !== "Host");
  const compose = href(["compose"], { host: name, fabric: fabrics(host)[0] });
  const actions = html`${mayChange(tenant()) && !host.closed && html`<a class="button" href=${compose}>Compose on it</a>`}${hostActions(host)}`;
  return html`<${Page}
    title=${host.name}
    list="hosts"
    badge=${html`<${State} state=${hostState(host)} />`}
    actions=${actions}
  >
    ${host.keep_off && html`<${Notice} tone="warn" title="Keep it off"><p>The switch is still changing its devices.</p><//>`}
    ${
      host.closed &&
      html`<${Notice} tone="paused" title="It is closed to tenant ${tenant()}"
        ><p><${Prose} text=${host.closed} /></p
      ><//>`
    }
    ${findingsPanel(check.data?.findings ?? host.findings)}
    <div class="columns">
      <${Panel} title="Details"><${Facts} of=${facts} /><//>
      <${Panel} title="What it has room for" isFlush>
        ${whenLoaded(check, ({ models }) =>
          models.length
            ? html`<${Table} label="Models that fit" columns=${fits} rows=${models} />`
            : html`<${Empty} icon="devices" title="No device is in its reach" />`,
        )}
      <//>
    </div>
    <${Panel} title="Devices" isFlush>
      ${whenLoaded(devices, ({ items }) =>
        items.length
          ? html`<${Table} label="Its devices" columns=${columns} rows=${items} />`
          : html`<${Empty} icon="devices" title="It has no pooled devices" />`,
      )}
    <//>
    <${Activity} about=${{ host: name }} />
  <//>`;
}
