// The fields of a request.

import { html } from "../lib/html.js";
import { gather } from "../lib/api.js";
import { capital, kinds, memory, noun, number, period } from "../lib/format.js";
import { useGet, useLive } from "../lib/live.js";
import { tenant } from "../lib/router.js";
import { Check, Choice, Field, Segments } from "../ui/form.js";
import { Icon } from "../ui/icon.js";
import { due } from "../ui/text.js";
import { togglePick } from "./draft.js";
import { readOnly, storageFields } from "./storage.js";

/** @typedef {import("./draft.js").Draft} Draft */
/** @typedef {import("./draft.js").Entry} Entry */
/** @typedef {(key: string, otherwise?: string) => { value: string, onValue: (value: string) => void }} Bind */

const LOCALITIES = [
  ["", "Closest"],
  ["switch", "One switch"],
  ["chassis", "One chassis"],
];
const INTERLEAVES = [
  ["", "None"],
  ...["2", "4", "8", "16"].map((ways) => [ways, `${ways} devices`]),
];

/**
 * @param {object} props
 * @param {Draft} props.draft
 * @param {(changes: Partial<Draft>) => void} props.change
 * @param {Api.Summary} props.site
 * @param {string[]} props.hosts Those to offer.
 * @param {Api.Composition} [props.before]
 */
export function Fields({ draft, change, site, hosts, before }) {
  const scope = { tenant: tenant() };
  /** @type {import("../lib/live.js").Live<[Api.Page<Api.Volume>, Api.Page<Api.Region>, Api.Page<Api.Source>]>} */
  const { data } = useLive(
    () =>
      Promise.all([
        gather("volumes", scope, 1000),
        gather("regions", scope, 1000),
        gather("sources", scope, 1000),
      ]),
    scope,
  );
  const volumes = data?.[0].items.filter((it) => it.state === "idle").map((it) => it.name) ?? [];
  const regions = data?.[1].items.filter((it) => !it.reason).map((it) => it.name) ?? [];
  const sources = data?.[2].items.filter((it) => it.kind !== "s3").map((it) => it.name) ?? [];
  const stores = data?.[2].items.filter((it) => it.kind === "s3").map((it) => it.name) ?? [];

  /**
   * @param {"devices" | "memory" | "storage" | "labels" | "hostLabels"} key
   * @param {string} what
   * @param {(entry: Entry, bind: Bind, set: (changes: Entry) => void) => Content} draw
   */
  const entries = (key, what, draw) =>
    draft[key].map((entry, at) => {
      /** @param {Entry} changes */
      const set = (changes) => change({ [key]: draft[key].with(at, { ...entry, ...changes }) });
      /** @type {Bind} */
      const bind = (field, otherwise = "") => ({
        value: String(entry[field] ?? otherwise),
        onValue: (value) => set({ [field]: value }),
      });
      /** @param {Event & { currentTarget: HTMLElement }} event */
      const remove = ({ currentTarget }) => {
        const adder = currentTarget.closest("fieldset")?.querySelector(".adders button");
        if (adder instanceof HTMLElement) adder.focus();
        change({ [key]: draft[key].toSpliced(at, 1) });
      };
      const name = `${what} ${at + 1}`;
      return html`<div class="entry" role="group" aria-label=${name}>
        <div class="fields">${draw(entry, bind, set)}</div>
        <button
          type="button"
          class="plain"
          aria-label="Remove ${name}"
          title="Remove"
          onClick=${remove}
        >
          <${Icon} name="close" />
        </button>
      </div>`;
    });
  /** @type {(label: string, key: "devices" | "memory" | "storage" | "labels" | "hostLabels", entry: Entry) => Content} */
  const add = (label, key, entry) =>
    html`<button
      type="button"
      class="small"
      aria-label="Add ${label}"
      onClick=${() => change({ [key]: [...draft[key], entry] })}
    >
      <${Icon} name="plus" />${capital(label)}
    </button>`;
  /** @type {(entry: Entry, bind: Bind) => Content} */
  const label = (_, bind) =>
    html`<${Field} label="Label" placeholder="key=value" maxlength="400" ...${bind("pair")} />`;
  const mount =
    ["/data", "/data2", "/data3"].find(
      (it) => !draft.storage.some((entry) => entry.mount === it),
    ) ?? "";
  /** @param {string} id */
  const unpick = (id) => change({ devices: togglePick(draft.devices, id) });

  return html`<fieldset>
      <legend>Hosts</legend>
      <${Segments}
        label="How hosts are chosen"
        options=${[
          ["count", "Any that fit"],
          ["name", "By name"],
        ]}
        value=${draft.isByCount ? "count" : "name"}
        onValue=${(/** @type {string} */ it) => change({ isByCount: it === "count" })}
      />
      ${
        draft.isByCount
          ? html`<${Field}
                label="How many"
                type="number"
                min="1"
                value=${draft.hostCount}
                onValue=${(/** @type {string} */ hostCount) => change({ hostCount })}
              />
              ${entries("hostLabels", "host label", label)}
              <div class="adders">${add("required label", "hostLabels", { pair: "" })}</div>`
          : html`<${HostChips}
              chosen=${draft.hosts}
              offered=${hosts}
              onValue=${(/** @type {string[]} */ all) => change({ hosts: all })}
            />`
      }
    </fieldset>
    <fieldset>
      <legend>Devices <small>for each host</small></legend>
      ${entries("devices", "device entry", (entry, bind, set) => (entry.ids ? picks(entry, unpick) : deviceFields(entry, bind, set, site)))}
      <div class="adders">
        ${add("GPUs", "devices", { kind: "gpu", count: 1 })}
        ${add("NICs", "devices", { kind: "nic", count: 1 })}
        ${add("raw drives", "devices", { kind: "nvme", count: 1 })}
      </div>
    </fieldset>
    <fieldset>
      <legend>Memory <small>${memory(site.memory.free_bytes)} free</small></legend>
      ${entries("memory", "memory entry", (entry, bind, set) => memoryFields(entry, bind, set, regions))}
      <div class="adders">
        ${add("memory", "memory", { size: "512GiB" })}
        ${regions.length > 0 && add("a region", "memory", { region: regions[0] })}
      </div>
    </fieldset>
    <fieldset>
      <legend>Storage</legend>
      ${entries("storage", "storage entry", (entry, bind, set) => storageFields(entry, bind, set, { volumes, sources, stores }))}
      <div class="adders">
        ${add("scratch", "storage", { mount, drives: 1 })}
        ${volumes.length > 0 && add("a volume", "storage", { mount, volume: volumes[0] })}
        ${sources.length > 0 && add("a source", "storage", { mount, source: sources[0] })}
      </div>
    </fieldset>
    <${Time} draft=${draft} change=${change} before=${before} />
    <fieldset>
      <legend>Labels</legend>
      ${entries("labels", "label", label)}
      <div class="adders">${add("a label", "labels", { pair: "" })}</div>
    </fieldset>`;
}

/**
 * Only what has never held anything can wait in the queue.
 * @param {Api.Composition} [before]
 */
export const canQueue = (before) => !before || ["queued", "failed"].includes(before.state);

/** @param {{ draft: Draft, change: (changes: Partial<Draft>) => void, before?: Api.Composition }} props */
function Time({ draft, change, before }) {
  /** @type {import("../lib/live.js").Live<Api.Tenant>} */
  const { data } = useGet(["tenants", tenant() ?? ""]);
  const most = data?.settings.max_lease;
  const hint = before?.expires_at
    ? html`It ends ${due(before.expires_at)}. Another length starts it again.`
    : `From when it is ready${most ? `. At most ${period(most)}` : ", such as 8h"}.`;
  return html`<fieldset>
    <legend>Time</legend>
    <div class="fields pair">
      <${Field}
        label="Lease"
        placeholder=${most ? period(most) : "None"}
        hint=${hint}
        value=${draft.lease}
        onValue=${(/** @type {string} */ lease) => change({ lease })}
      />
      ${
        draft.mayQueue &&
        html`<${Field}
          label="Give up after"
          placeholder="24h"
          hint="The longest wait in the queue."
          value=${draft.queueFor ?? ""}
          onValue=${(/** @type {string} */ queueFor) => change({ queueFor })}
        />`
      }
    </div>
    ${
      canQueue(before) &&
      html`<${Check}
        checked=${Boolean(draft.mayQueue)}
        onChange=${() => change({ mayQueue: !draft.mayQueue })}
        >Wait in the queue if it does not fit now<//
      >`
    }
  </fieldset>`;
}

/** @param {{ chosen: string[], offered: string[], onValue: (hosts: string[]) => void }} props */
function HostChips({ chosen, offered, onValue }) {
  return html`<div class="chips" role="group" aria-label="Hosts to compose on">
    ${[...new Set([...offered, ...chosen])].map((host) => {
      const isChosen = chosen.includes(host);
      return html`<button
        key=${host}
        type="button"
        class="chip"
        aria-pressed=${isChosen}
        onClick=${() => onValue(isChosen ? chosen.filter((it) => it !== host) : [...chosen, host])}
      >
        <${Icon} name=${isChosen ? "check" : "hosts"} />${host}
      </button>`;
    })}
  </div>`;
}

/** @type {(entry: Entry, unpick: (id: string) => void) => Content} */
function picks({ ids }, unpick) {
  return html`<div class="chips">
    ${ids.map(
      (/** @type {string} */ id) =>
        html`<button
          key=${id}
          type="button"
          class="chip"
          aria-label="Leave out ${id}"
          onClick=${() => unpick(id)}
        >
          ${id}<${Icon} name="close" />
        </button>`,
    )}
  </div>`;
}

/** @type {(entry: Entry, bind: Bind, set: (changes: Entry) => void, site: Api.Summary) => Content} */
function deviceFields(entry, bind, set, site) {
  const stock = site.devices.filter((it) => it.kind === entry.kind);
  const models = stock.map(({ model, states }) => [
    model,
    `${model} (${number(states.free ?? 0)} free)`,
  ]);
  // The director stores a model in capitals.
  const model =
    stock.find((it) => it.model.toUpperCase() === entry.model)?.model ?? entry.model ?? "";
  const choices = kinds
    .filter((kind) => kind !== "memory")
    .map((kind) => [kind, capital(noun(kind))]);
  return html`<${Field} label="Count" type="number" min="0" ...${bind("count")} />
    <${Choice}
      label="Kind"
      options=${choices}
      value=${entry.kind}
      onValue=${(/** @type {string} */ kind) => set({ kind, model: "" })}
    />
    <${Choice}
      label="Model"
      options=${[["", "Any"], ...models]}
      ...${bind("model")}
      value=${model}
    />
    <${Choice} label="Locality" options=${LOCALITIES} ...${bind("locality")} />`;
}

/** @type {(entry: Entry, bind: Bind, set: (changes: Entry) => void, regions: string[]) => Content} */
function memoryFields(entry, bind, set, regions) {
  if ("region" in entry)
    return html`<${Choice}
        label="Region"
        options=${regions}
        ...${bind("region")}
      />${readOnly(entry, set)}`;
  return html`<${Field} label="Size" ...${bind("size")} />
    <${Choice}
      label="As"
      options=${[
        ["ram", "System RAM"],
        ["dax", "A dax device"],
      ]}
      ...${bind("mode", "ram")}
    />
    <${Choice} label="Interleave" options=${INTERLEAVES} ...${bind("interleave")} />`;
}
