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

/** @type {[seconds: number, spellings: RegExp][]} */
const UNITS = [
  [604_800, /^(w|wks?|weeks?)$/],
  [86_400, /^(d|days?)$/],
  [3600, /^(h|hrs?|hours?)$/],
  [60, /^(m|mins?|minutes?)$/],
  [1, /^(s|secs?|seconds?)$/],
];

/**
 * The length of a period such as "1h 30m". NaN for anything else, a number without a unit included.
 * @param {string} text
 */
export function seconds(text) {
  let sum = 0;
  const rest = text.toLowerCase().replace(/(\d+(?:\.\d+)?) *([a-z]+)/g, (_, amount, unit) => {
    sum += amount * (UNITS.find(([, spellings]) => spellings.test(unit))?.[0] ?? NaN);
    return "";
  });
  return rest.trim() || !text.trim() ? NaN : sum;
}

/**
 * A length of time in at most two units, rounded down.
 * @param {number} length In seconds.
 */
export function duration(length) {
  const days = length >= 48 * 3600 ? Math.floor(length / 86_400) : 0;
  const [hours, minutes] = [Math.floor(length / 3600) - 24 * days, Math.floor(length / 60) % 60];
  if (days) return countOf(days, "day") + (hours && days < 10 ? ` ${hours} h` : "");
  if (hours) return `${hours} h${minutes ? ` ${minutes} min` : ""}`;
  return minutes ? `${minutes} min` : `${Math.floor(length)} s`;
}

/**
 * One of the API's periods, in words.
 * @param {string} text
 */
export const period = (text) => (seconds(text) ? duration(seconds(text)) : text);

/**
 * @param {string} time
 * @param {number} [now]
 */
export const secondsTo = (time, now = Date.now()) => (Date.parse(time) - now) / 1000;

/**
 * @param {string} time
 * @param {number} [now]
 */
export function remaining(time, now) {
  const left = secondsTo(time, now);
  return left <= 0 ? "now" : `in ${left < 60 ? "under a minute" : duration(left)}`;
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

/**
 * "4 H100 GPUs on each of 2 hosts", of a request that holds nothing yet.
 * @param {Record<string, any>} spec
 */
export function wants({ hosts, devices = [], memory: pooled = [], storage = [] }) {
  /** @type {(entry: Record<string, any>) => string} */
  const device = ({ ids, count = 1, model, kind }) =>
    ids?.length ? ids.join(", ") : countOf(count, model ? `${model} ${noun(kind)}` : noun(kind));
  /** @type {(entry: Record<string, any>) => string} */
  const bank = ({ region, size }) => (region ? `region ${region}` : `${memory(size)} of memory`);
  /** @type {(entry: Record<string, any>) => string} */
  const mount = ({ mount, volume }) => `${volume ? `volume ${volume}` : "scratch"} at ${mount}`;
  const what = [...devices.map(device), ...pooled.map(bank), ...storage.map(mount)].join(", ");
  const count = hosts.length ?? hosts.count ?? 1;
  const where = count > 1 ? `each of ${number(count)} hosts` : (hosts[0] ?? "any host");
  return `${what || "Nothing"} on ${where}`;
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
