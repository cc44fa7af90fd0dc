// One rack, drawn from its hosts on the left, through the switches, to the slots on the right.

import { useRef } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { gather, get } from "../lib/api.js";
import { byName, memory, number, rate, tally } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href } from "../lib/router.js";
import { Choice } from "../ui/form.js";
import { Icon } from "../ui/icon.js";
import { State, adoption, hostState, tone } from "../ui/state.js";
import { Cables } from "./cables.js";
import { bays, cables, hues, light, narrowest, node, ownerOf, owners, tiers } from "./rack.js";
import { Slot } from "./slots.js";

/**
 * @typedef {object} Contents
 * @property {Api.Fabric[]} fabrics
 * @property {Map<string, Api.Device>} devices
 * @property {Api.Host[]} hosts
 * @property {import("./rack.js").Owner[]} owners
 * @property {Map<string, number>} hues
 */

/**
 * Only the rack that is shown is read, so a large site costs no more than a small one.
 * @param {import("./rack.js").Rack | undefined} rack
 * @returns {import("../lib/live.js").Live<Contents>}
 */
export function useRack(rack) {
  const names = rack?.fabrics.map((fabric) => fabric.name);
  const given = useRef(new Map());
  /** @type {<T>(list: string) => Promise<T[]>} */
  const each = async (list) => {
    const pages = await Promise.all((names ?? []).map((fabric) => gather(list, { fabric })));
    return /** @type {any[]} */ (pages.flatMap((page) => page.items));
  };
  return useLive(async () => {
    /** @type {[Api.Fabric[], Api.Device[], Api.Host[]]} */
    const [fabrics, devices, hosts] = await Promise.all([
      Promise.all((names ?? []).map((name) => get(["fabrics", name]))),
      each("devices"),
      each("hosts"),
    ]);
    const present = owners(devices);
    return {
      fabrics: fabrics.sort((a, b) => b.switches.length - a.switches.length),
      devices: new Map(devices.map((device) => [device.id, device])),
      hosts: [...new Map(hosts.map((it) => [it.name, it])).values()].sort((a, b) =>
        byName(a.name, b.name),
      ),
      owners: present,
      hues: (given.current = hues(present, given.current)),
    };
  }, names ?? null);
}

/**
 * @param {object} props
 * @param {Contents} props.contents
 * @param {"owner" | "health"} [props.colour]
 * @param {Api.Composition} [props.composition] What is lit up.
 * @param {string[]} [props.picked]
 * @param {(device: Api.Device) => void} [props.onPick] With this, free slots can be picked.
 */
export function Picture({ contents, colour = "owner", composition, picked, onPick }) {
  const all = contents.fabrics.flatMap(cables);
  const lit = composition && light(composition, all);
  const hue = contents.hues.get(
    ownerOf({ tenant: composition?.tenant, composition: composition?.name })?.id ?? "",
  );
  const look = { colour, hues: contents.hues, light: lit, picked, onPick };
  return html`<div class="scroll">
    <div class="picture ${hue === undefined ? "" : `hue-${hue}`}">
      <${Cables} cables=${all} light=${lit} />
      <div class="hosts" role="group" aria-label="Hosts">
        ${contents.hosts.map((host) => html`<${Host} key=${host.name} host=${host} look=${look} />`)}
      </div>
      <div class="bands">
        ${contents.fabrics.map((it) => html`<${Band} key=${it.name} fabric=${it} devices=${contents.devices} look=${look} />`)}
      </div>
    </div>
  </div>`;
}

/** @typedef {import("./slots.js").Look} Look */

/** @type {(look: Look, id: string) => string} */
const glow = (look, id) => (look.light?.nodes.has(id) ? "lit" : "");

/** @param {{ host: Api.Host, look: Look }} props */
function Host({ host, look }) {
  const id = node.host(host.name);
  const state = host.maintenance ? "maintenance" : hostState(host);
  const bytes = host.claimed_memory_bytes;
  const has = [...tally(host.devices).split(", "), bytes && `${memory(bytes)} memory`].filter(
    Boolean,
  );
  return html`<a class="host ${glow(look, id)}" data-node=${id} href=${href(["hosts", host.name])}>
    <b>${host.name}</b>
    ${(state !== "online" || look.colour === "health") && html`<${State} state=${state} />`}
    ${(has.length ? has : ["no devices"]).map((line) => html`<small>${line}</small>`)}
  </a>`;
}

/** @param {{ fabric: Api.Fabric, devices: Map<string, Api.Device>, look: Look }} props */
function Band({ fabric, devices, look }) {
  const troubles = [fabric.agent.state, adoption(fabric)].filter((it) => tone(it) !== "good");
  /** @type {(name: string, shown?: string) => Content} */
  const box = (name, shown = name) => {
    const id = node.switch(fabric.name, name);
    return html`<div class="switch ${glow(look, id)}" data-node=${id} title="Switch ${name}">
      <${Icon} name="fabrics" /><span>${shown}</span>
    </div>`;
  };
  /** @param {Api.FabricChassis["slots"][number]} slot */
  const contents = (slot) => {
    const found = slot.devices.flatMap((id) => devices.get(id) ?? []);
    const gone = [...devices.values()].findLast(
      (it) => it.fabric === fabric.name && it.port === slot.port,
    );
    const shown = found.length ? found : gone ? [gone] : [];
    if (shown.length === 0)
      return html`<span class="slot vacant">slot ${slot.number}<br />empty</span>`;
    return shown.map((device) => html`<${Slot} key=${device.id} device=${device} look=${look} />`);
  };
  /** @param {Api.FabricChassis} it */
  const chassis = (it) =>
    html`<div key=${it.name} class="chassis" role="group" aria-label="Chassis ${it.name}">
      <header>
        <b>${it.name}</b>
        ${it.maintenance && html`<${State} state="maintenance" />`}
        <small>${power(it)}</small>
      </header>
      ${bays(fabric, it).map(
        ({ name, isInside, slots }) =>
          html`<div
            key=${name}
            class="bay"
            data-node=${isInside ? undefined : node.slots(fabric.name, it.name, name)}
          >
            ${isInside && box(name, name.replace(`${it.name}-`, ""))}
            <div class="slots">${slots.map(contents)}</div>
          </div>`,
      )}
    </div>`;
  return html`<div class="band" role="group" aria-label="Fabric ${fabric.name}">
    <header>
      <a href=${href(["fabrics", fabric.name])}>Fabric ${fabric.name}</a>
      ${troubles.map((state) => html`<${State} state=${state} />`)}
    </header>
    ${tiers(fabric).map((names) => html`<div class="tier">${names.map((name) => box(name))}</div>`)}
    <div class="enclosures">${fabric.chassis.map(chassis)}</div>
  </div>`;
}

/** @param {Api.FabricChassis} chassis */
function power({ power_lent_watts: lent, power_budget_watts: budget }) {
  return budget
    ? `${number(lent)} of ${number(budget)} W lent`
    : lent > 0 && `${number(lent)} W lent`;
}

/** @param {{ composition: Api.Composition }} props */
export function Narrowest({ composition }) {
  const least = narrowest(composition);
  return least
    ? html`<p class="narrowest-note">
        <span class="pinch"><${Icon} name="narrow" /></span>
        <span>
          <b>Narrowest:</b>
          ${least.device && `the link of ${least.device}, at `}${least.narrowest_link}. That allows
          an estimated${" "} ${rate(least.bytes_per_second)} between ${least.between}.
        </span>
      </p>`
    : null;
}

/**
 * @param {{ all: import("./rack.js").Rack[], rack?: import("./rack.js").Rack, onValue: (fabric: string) => void }} props
 */
export function RackChoice({ all, rack, onValue }) {
  const options = all.map((it) => [it.fabrics[0].name, it.name]);
  return (
    all.length > 1 &&
    html`<${Choice}
      label="Rack"
      options=${options}
      value=${rack?.fabrics[0].name}
      onValue=${onValue}
    />`
  );
}
