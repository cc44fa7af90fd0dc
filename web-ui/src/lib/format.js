// Numbers, sizes and times in words, as the command line has them.

/** @type {Record<string, string>} */
const KINDS = {
  gpu: "GPU",
  nvme: "NVMe drive",
  nic: "NIC",
  fpga: "FPGA",
  memory: "memory device",
  other: "other device",
};
export const kinds = Object.keys(KINDS);

/** @param {string} kind */
export const noun = (kind) => KINDS[kind] ?? kind;

/**
 * Not through Intl, whose first use holds up a page that is loading.
 * @param {number} whole
 */
export const number = (whole) => String(whole).replace(/\B(?=(\d{3})+$)/g, ",");

/**
 * @param {number} count
 * @param {string} thing
 */
export const countOf = (count, thing) => `${number(count)} ${thing}${count === 1 ? "" : "s"}`;

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/**
 * The API's messages are clauses. One that begins with a name keeps the name's case.
 * @param {string} clause
 */
export function sentence(clause) {
  const isWord = /^(it|its|the|this|there|no|only|your?|give|check|look|which|that|some(one)?) /;
  return (isWord.test(clause) ? capital(clause) : clause) + (/[.?]$/.test(clause) ? "" : ".");
}

/**
 * @param {number} value
 * @param {number} base
 * @param {string[]} units
 * @param {number} places
 */
function scaled(value, base, units, places) {
  const power = Math.max(
    0,
    units.findLastIndex((_, at) => base ** at <= value),
  );
  return `${Number((value / base ** power).toFixed(places))} ${units[power]}`;
}

/**
 * Memory, which is binary. It is rounded down, or 20 TiB less one chunk would read as 20 TiB.
 * @param {number} bytes
 */
export function memory(bytes) {
  const TIB = 2 ** 40;
  const isInTiB = bytes >= 4 * TIB || (bytes >= TIB && bytes % (TIB / 4) === 0);
  return isInTiB
    ? `${Math.floor((100 * bytes) / TIB) / 100} TiB`
    : scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB"], 2);
}

/**
 * Drives, which are decimal.
 * @param {number} bytes
 */
export const capacity = (bytes) => scaled(bytes, 1000, ["B", "kB", "MB", "GB", "TB", "PB"], 2);

/** @param {number} perSecond */
export const rate = (perSecond) => `${scaled(perSecond, 1000, ["B", "kB", "MB", "GB", "TB"], 1)}/s`;

/** @param {Api.Device} device */
export function size({ kind, size_bytes }) {
  return size_bytes ? (kind === "nvme" ? capacity : memory)(size_bytes) : "";
}

/** @param {Api.Span} span */
export const span = (span) => `${memory(span.size_bytes)} at ${memory(span.offset_bytes)}`;

/** @param {{ lanes?: number | null, generation?: number | null } | null | undefined} link */
export function width(link) {
  return link?.lanes ? `${link.generation ? `Gen${link.generation} ` : ""}×${link.lanes}` : "";
}

/**
 * @param {string} time
 * @param {number} [now]
 */
export function age(time, now = Date.now()) {
  const minutes = Math.floor((now - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 60) return `${minutes} min ago`;
  if (minutes < 48 * 60) return `${Math.floor(minutes / 60)} h ago`;
  return `${Math.floor(minutes / (24 * 60))} days ago`;
}

/**
 * In this browser's time zone, as 2026-03-01 14:05:09.
 * @param {string | Date} time
 */
export const moment = (time) => new Date(time).toLocaleString("sv");

/** @param {Record<string, string> | undefined} labels */
export const pairs = (labels) => Object.entries(labels ?? {}).map((pair) => pair.join("="));

/** @param {Api.Tally} tally */
export const total = (tally) => Object.values(tally).reduce((sum, count) => sum + count, 0);

/**
 * "4 GPUs, 1 NIC", of devices' ids. Memory is left out, since it counts by size.
 * @param {string[]} ids
 */
export function tally(ids) {
  const byKind = Map.groupBy(ids, (id) => id.replace(/-\d+$/, ""));
  byKind.delete("memory");
  return [...byKind].map(([kind, all]) => countOf(all.length, noun(kind))).join(", ");
}

/** @param {Api.Claim[]} claims */
export function holdings(claims) {
  // A region is there once, however many hosts map it.
  const pieces = new Map(
    claims.map((it) => [`${it.device} ${it.offset_bytes}`, it.size_bytes ?? 0]),
  );
  const bytes = [...pieces.values()].reduce((sum, size) => sum + size, 0);
  const parts = [tally(claims.map((claim) => claim.device)), bytes && `${memory(bytes)} of memory`];
  return parts.filter(Boolean).join(", ");
}

/** @param {string} name */
const padded = (name) => name.replace(/\d+/g, (digits) => digits.padStart(20, "0"));

/** Puts node-2 before node-10. @type {(a: string, b: string) => number} */
export const byName = (a, b) => (a === b ? 0 : padded(a) < padded(b) ? -1 : 1);

/**
 * @template T
 * @param {T[]} items
 */
export const distinct = (items) => [...new Set(items)];
