// What the map draws, worked out from the API's objects. Nothing here touches the page.

import { byName, distinct, width } from "../lib/format.js";

/** More fabrics than this make no readable picture, so each is then drawn alone. */
const FABRICS_PER_RACK = 6;
const HUES = 8;

/**
 * @typedef {object} Rack Fabrics that share hosts, and so belong in one picture.
 * @property {string} name
 * @property {Api.FabricSummary[]} fabrics
 * @property {string[]} hosts
 */

/**
 * @param {Api.FabricSummary[]} fabrics
 * @returns {Rack[]}
 */
export function racks(fabrics) {
  const cablings = fabrics.flatMap((fabric) => fabric.hosts.map((host) => ({ host, fabric })));
  const byHost = Map.groupBy(cablings, (cabling) => cabling.host);
  const left = new Set(fabrics);
  /** @type {Api.FabricSummary[][]} */
  const groups = [];
  for (const first of left) {
    const group = new Set([first]);
    for (const fabric of group) {
      left.delete(fabric);
      const neighbours = fabric.hosts.flatMap((host) => byHost.get(host) ?? []);
      neighbours.forEach((cabling) => group.add(cabling.fabric));
    }
    groups.push(...(group.size > FABRICS_PER_RACK ? [...group].map((it) => [it]) : [[...group]]));
  }
  const all = groups.map((group) => ({
    name: group.map((fabric) => fabric.name).join(" + "),
    fabrics: group,
    hosts: distinct(group.flatMap((fabric) => fabric.hosts)),
  }));
  return all.sort((a, b) => byName(a.name, b.name));
}

/**
 * @param {Rack[]} all
 * @param {string | undefined} fabric
 * @returns {Rack | undefined}
 */
export function rackOf(all, fabric) {
  return all.find((rack) => rack.fabrics.some((it) => it.name === fabric)) ?? all[0];
}

/** @param {string} port */
export const switchOf = (port) => port.split("/")[0];

/** Names for the things that cables join. A switch's own name is unique only on its fabric. */
export const node = {
  /** @param {string} name */
  host: (name) => `host ${name}`,
  /** @param {string} fabric @param {string} name */
  switch: (fabric, name) => `switch ${fabric} ${name}`,
  /** @param {string} fabric @param {string} chassis @param {string} name */
  slots: (fabric, chassis, name) => `slots ${fabric} ${chassis} ${name}`,
};

/**
 * @typedef {object} Cable
 * @property {string} id
 * @property {string} fabric
 * @property {[string, string]} ends
 * @property {string[]} ports
 * @property {number} lanes 0 if unknown.
 * @property {string} label
 * @property {boolean} isShort Whether it runs at fewer lanes than it should.
 */

/**
 * A chassis's slots, by the switch that they are on. One that stands elsewhere needs a cable.
 * @param {Api.Fabric} fabric
 * @param {Api.FabricChassis} chassis
 */
export function bays(fabric, chassis) {
  const inside = fabric.switches.filter((it) => it.chassis === chassis.name).map((it) => it.name);
  const slots = Map.groupBy(chassis.slots, (slot) => switchOf(slot.port));
  return distinct([...inside, ...slots.keys()]).map((name) => ({
    name,
    isInside: inside.includes(name),
    slots: slots.get(name) ?? [],
  }));
}

/**
 * @param {Api.Fabric} fabric
 * @returns {Cable[]}
 */
export function cables(fabric) {
  /** @param {string} port */
  const at = (port) => node.switch(fabric.name, switchOf(port));
  /**
   * @param {[string, string]} ends
   * @param {string[]} ports
   * @param {Api.Telemetry} [cabled] What the cabling says. How it is running outranks that.
   */
  const cable = (ends, ports, cabled) => {
    const running = ports.map((port) => fabric.telemetry?.[port]).find((it) => it?.lanes);
    const [lanes, most] = [running?.lanes ?? cabled?.lanes, running?.max_lanes ?? cabled?.lanes];
    const isShort = Boolean(lanes && most && lanes < most);
    const generation = running?.generation ?? cabled?.generation;
    const label = width({ lanes, generation }) + (isShort ? ` of ×${most}` : "");
    const id = `${fabric.name} ${ports[0] ?? ends[1]}`;
    return { id, fabric: fabric.name, ends, ports, lanes: lanes ?? 0, label, isShort };
  };
  const bundles = fabric.chassis.flatMap((chassis) =>
    bays(fabric, chassis)
      .filter((bay) => !bay.isInside)
      .map(({ name, slots }) => ({
        ...cable([at(name), node.slots(fabric.name, chassis.name, name)], []),
        label: slots.length > 1 ? `${slots.length} links` : "",
      })),
  );
  return [
    ...fabric.adapters.map(({ host, port }) => cable([node.host(host), at(port)], [port])),
    ...fabric.links.map((link) => cable([at(link.from), at(link.to)], [link.from, link.to], link)),
    ...bundles,
  ];
}

/**
 * The fewest cables from one node to each that it reaches. No route passes through a host.
 * @param {Cable[]} all
 * @param {string} from
 */
export function routes(all, from) {
  const found = new Map([[from, /** @type {Cable[]} */ ([])]]);
  for (const [here, route] of found) {
    if (here !== from && here.startsWith(node.host(""))) continue;
    for (const cable of all.filter((it) => it.ends.includes(here))) {
      const far = cable.ends[cable.ends[0] === here ? 1 : 0];
      if (!found.has(far)) found.set(far, [...route, cable]);
    }
  }
  return found;
}

/**
 * The switches that are in no chassis, in columns by their distance from the hosts.
 * @param {Api.Fabric} fabric
 */
export function tiers(fabric) {
  const all = cables(fabric);
  const entries = distinct(fabric.adapters.map(({ port }) => switchOf(port)));
  const reach = entries.map((name) => routes(all, node.switch(fabric.name, name)));
  /** @param {string} name */
  const depth = (name) =>
    Math.min(...reach.map((it) => it.get(node.switch(fabric.name, name))?.length ?? 0));
  const isHoused = (/** @type {string | null | undefined} */ chassis) =>
    fabric.chassis.some((it) => it.name === chassis);
  const alone = fabric.switches.filter((it) => !isHoused(it.chassis)).map((it) => it.name);
  return [...Map.groupBy(alone, depth)].sort(([a], [b]) => a - b).map(([, names]) => names);
}

/**
 * The lowest ceiling on any of a composition's paths, or of its mounts with all their readers.
 * @param {Api.Composition} composition
 * @returns {(Api.Ceiling & { between: string, fabric?: string, device?: string }) | undefined}
 */
export function narrowest({ paths, mounts, claims }) {
  const all = [
    ...mounts
      .filter(() => claims.some((claim) => claim.kind === "gpu"))
      .map((it) => ({ ...it, end: it.drives[0], between: `all GPUs and ${it.mount}` })),
    ...paths.map((it) => ({ ...it, end: it.from, between: `${it.from} and ${it.to}` })),
  ].flatMap(({ estimated_ceiling: ceiling, ...rest }) => (ceiling ? [{ ceiling, ...rest }] : []));
  // Of two that are as narrow, the fabric's own cable is the one that others share.
  const [least] = all.sort(
    ({ ceiling: a }, { ceiling: b }) =>
      a.bytes_per_second - b.bytes_per_second || +!b.address - +!a.address,
  );
  if (!least) return undefined;
  const fabric = claims.find((claim) => claim.device === least.end)?.fabric;
  const { ceiling, between, host } = least;
  const at = claims.find((it) => it.host === host && it.address && it.address === ceiling.address);
  return { ...ceiling, between, fabric, device: at?.device };
}

/**
 * @typedef {object} Light What a composition lights up.
 * @property {Api.Composition} composition
 * @property {Map<string, Api.Claim[]>} claims By device.
 * @property {Set<string>} nodes
 * @property {Set<string>} cables
 * @property {(fabric: string, port: string) => boolean} isNarrowest
 */

/**
 * @param {Api.Composition} composition
 * @param {Cable[]} all
 * @returns {Light}
 */
export function light(composition, all) {
  const claims = Map.groupBy(composition.claims, (claim) => claim.device);
  /** @type {Map<string, ReturnType<typeof routes>>} */
  const known = new Map();
  /** @param {string} from */
  const reach = (from) => known.get(from) ?? known.set(from, routes(all, from)).get(from);

  const toDevices = composition.claims.flatMap(({ host, fabric, chassis, switch: name }) => {
    const found = reach(node.host(host));
    return (
      found?.get(node.slots(fabric, chassis, name)) ?? found?.get(node.switch(fabric, name)) ?? []
    );
  });
  const betweenDevices = composition.paths.flatMap(({ from, switches }) => {
    const fabric = claims.get(from)?.[0].fabric ?? "";
    const [first, ...rest] = switches.map((name) => node.switch(fabric, name));
    return rest.flatMap((other) => reach(first)?.get(other) ?? []);
  });
  const lit = distinct([...toDevices, ...betweenDevices]);
  const least = narrowest(composition);
  return {
    composition,
    claims,
    nodes: new Set([...composition.hosts.map(node.host), ...lit.flatMap((cable) => cable.ends)]),
    cables: new Set(lit.map((cable) => cable.id)),
    isNarrowest: (fabric, port) => fabric === least?.fabric && Boolean(least.ports?.includes(port)),
  };
}

/**
 * @typedef {object} Owner
 * @property {string} id
 * @property {"compositions" | "volumes" | "regions"} list
 * @property {string} name
 * @property {string | null} [tenant]
 */

/**
 * Nothing for what is free, or is another tenant's.
 * @param {{ tenant?: string | null, composition?: string | null, volume?: string | null, region?: string | null }} held
 * @returns {Owner | undefined}
 */
export function ownerOf({ tenant, composition, volume, region }) {
  const name = composition ?? volume ?? region;
  const list = composition ? "compositions" : volume ? "volumes" : "regions";
  return name ? { id: `${list} ${tenant} ${name}`, list, name, tenant } : undefined;
}

/** @param {Api.Device[]} devices */
export function owners(devices) {
  const all = devices.flatMap((it) => it.memory?.pieces.map(ownerOf) ?? [ownerOf(it)]);
  const once = new Map(all.filter((it) => it !== undefined).map((owner) => [owner.id, owner]));
  return [...once.values()].sort((a, b) => byName(a.name, b.name));
}

/**
 * Gives each new owner the least used hue. One that has a hue keeps it, so that the map does not
 * change colour under the user's eyes.
 * @param {Owner[]} present
 * @param {Map<string, number>} [earlier]
 */
export function hues(present, earlier) {
  const given = new Map([...(earlier ?? [])].filter(([id]) => present.some((it) => it.id === id)));
  for (const { id } of present.filter((owner) => !given.has(owner.id))) {
    const taken = [...given.values()];
    const uses = Array.from({ length: HUES }, (_, hue) => taken.filter((it) => it === hue).length);
    given.set(id, uses.indexOf(Math.min(...uses)));
  }
  return given;
}
