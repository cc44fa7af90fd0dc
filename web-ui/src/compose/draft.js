// A request as it is being typed. The director alone judges it, so what is typed is passed on as it
// is, and keys that the form has no field for are kept.

import { pairs } from "../lib/format.js";

/** @typedef {Record<string, any>} Entry */

/**
 * @typedef {object} Draft
 * @property {string} name
 * @property {boolean} isByCount
 * @property {string[]} hosts
 * @property {string} hostCount
 * @property {Entry[]} hostLabels Each has a `pair`, as `key=value`.
 * @property {Entry[]} devices
 * @property {Entry[]} memory
 * @property {Entry[]} storage
 * @property {Entry[]} labels
 * @property {string} lease
 * @property {boolean} [mayQueue] This and the next are no part of the spec.
 * @property {string} [queueFor]
 * @property {Entry} rest
 */

/**
 * A number of bytes in the largest unit that loses nothing.
 * @param {unknown} bytes
 * @param {number[]} bases
 */
export function exact(bytes, bases) {
  if (typeof bytes !== "number" || bytes === 0) return bytes;
  for (const power of [5, 4, 3, 2]) {
    const base = bases.find((it) => bytes % it ** power === 0);
    if (base) return `${bytes / base ** power}${" KMGTP"[power]}${base === 1024 ? "i" : ""}B`;
  }
  return bytes;
}

/**
 * A stored spec has its sizes in bytes. This has them as people write them.
 * @param {Entry} spec
 * @returns {Entry}
 */
export function legible(spec) {
  /** @param {Entry} entry */
  const drives = (entry) => {
    const rate = exact(entry.throughput, [1000, 1024]);
    return {
      ...entry,
      size: exact(entry.size, [1000, 1024]),
      throughput: typeof rate === "string" && rate !== entry.throughput ? `${rate}/s` : rate,
    };
  };
  const memory = spec.memory?.map((/** @type {Entry} */ it) => ({
    ...it,
    size: exact(it.size, [1024]),
  }));
  return JSON.parse(JSON.stringify({ ...spec, memory, storage: spec.storage?.map(drives) }));
}

/** @param {Record<string, string> | undefined} labels */
const rows = (labels) => pairs(labels).map((pair) => ({ pair }));

/**
 * @param {Entry} spec
 * @returns {Draft}
 */
export function fromSpec(spec) {
  const {
    name = "",
    hosts,
    devices = [],
    memory = [],
    storage = [],
    lease = "",
    labels,
    ...rest
  } = legible(spec);
  const isByCount = !Array.isArray(hosts);
  const hostCount = String(hosts.count ?? 1);
  const where = {
    isByCount,
    hosts: isByCount ? [] : hosts,
    hostCount,
    hostLabels: rows(hosts.labels),
  };
  return { name, ...where, devices, memory, storage, lease, labels: rows(labels), rest };
}

/** Left out, each of these would come to something that was not asked for. */
const NEEDED = ["count", "mount", "volume", "source", "region"];

/** @param {unknown} value */
const counted = (value) => (/^\d{1,9}$/.test(String(value)) ? Number(value) : value);

/** @param {Entry} entry */
function tidy(entry) {
  const trimmed = Object.entries(entry).map(([key, it]) => [key, it?.trim?.() ?? it]);
  const given = trimmed.filter(
    ([key, it]) => it !== undefined && it !== false && (it !== "" || NEEDED.includes(key)),
  );
  return Object.fromEntries(
    given.map(([key, it]) => [
      key,
      ["count", "drives", "interleave"].includes(key) ? counted(it) : it,
    ]),
  );
}

/** @param {Entry[]} all */
function labelsOf(all) {
  const given = all.map((row) => row.pair.trim()).filter(Boolean);
  const split = given.map((pair) => {
    const at = pair.indexOf("=");
    if (at < 0) throw new Error(`write the label ${pair} as key=value`);
    return [pair.slice(0, at).trim(), pair.slice(at + 1).trim()];
  });
  const again = split.find(([key], at) => split.findIndex(([other]) => other === key) < at);
  if (again) throw new Error(`the label ${again[0]} is given twice`);
  return split.length ? Object.fromEntries(split) : undefined;
}

/**
 * @param {Draft} draft
 * @returns {Entry}
 * @throws If it cannot be written as a spec at all.
 */
export function toSpec(draft) {
  /** @param {Entry[]} entries */
  const list = (entries) => (entries.length ? entries.map(tidy) : undefined);
  const hosts = draft.isByCount
    ? tidy({ count: draft.hostCount, labels: labelsOf(draft.hostLabels) })
    : draft.hosts;
  const [devices, memory, storage] = [draft.devices, draft.memory, draft.storage].map(list);
  return tidy({
    name: draft.name,
    hosts,
    devices,
    memory,
    storage,
    lease: draft.lease,
    labels: labelsOf(draft.labels),
    ...draft.rest,
  });
}

/**
 * Adds one particular device to the entries, or takes it out.
 * @param {Entry[]} entries
 * @param {string} id
 * @returns {Entry[]}
 */
export function togglePick(entries, id) {
  const kind = id.replace(/-\d+$/, "");
  const holder = entries.find((entry) => entry.ids?.includes(id));
  const entry = holder ?? entries.find((it) => it.ids && it.kind === kind);
  if (!entry) return [...entries, { kind, ids: [id] }];
  const ids = holder
    ? entry.ids.filter((/** @type {string} */ it) => it !== id)
    : [...entry.ids, id];
  return entries.flatMap((it) =>
    it !== entry ? [it] : ids.length ? [{ ...it, count: undefined, ids }] : [],
  );
}

export const SUGGESTION = { kind: "gpu", count: 1 };

/**
 * Where the form starts, from what a link has brought along.
 * @param {Record<string, string | undefined>} query
 */
export function firstDraft({ host, devices, volume, region, source, store }) {
  const picked = [...new Set(devices?.split(",").filter(Boolean))].reduce(togglePick, []);
  return fromSpec({
    hosts: host ? [host] : { count: 1 },
    devices: devices || volume || region ? picked : [SUGGESTION],
    memory: region ? [{ region }] : [],
    storage: [
      volume && { mount: `/mnt/${volume}`, volume },
      source && { mount: `/mnt/${source}`, source },
      store && { mount: "/data", drives: 1, stage_in: { from: `${store}/` } },
    ].filter(Boolean),
  });
}
