// One request as YAML and as a command, for users to take elsewhere.

import { legible } from "./draft.js";

/** @typedef {import("./draft.js").Entry} Entry */

const PLAIN = /^([A-Za-z/][\w./-]*|\d+(\.\d+)?[KMGTP]i?B(\/s)?|\d+[dhms])$/;
/** Words that some YAML reader takes for other than text. */
const SPECIAL = /^(true|false|null|yes|no|on|off|y|n|nan|inf|infinity)$/i;

/** @type {(value: unknown) => string} */
function flow(value) {
  if (Array.isArray(value)) return `[${value.map(flow).join(", ")}]`;
  if (typeof value === "object" && value !== null) {
    return `{${Object.entries(value)
      .map((pair) => pair.map(flow).join(": "))
      .join(", ")}}`;
  }
  const isPlain = typeof value === "string" && PLAIN.test(value) && !SPECIAL.test(value);
  return isPlain ? value : JSON.stringify(value);
}

/** @param {Entry} spec */
export function yaml(spec) {
  const lines = Object.entries(legible(spec)).map(([key, value]) =>
    Array.isArray(value) && typeof value[0] === "object"
      ? `${key}:${value.map((entry) => `\n  - ${flow(entry)}`).join("")}`
      : `${key}: ${flow(value)}`,
  );
  return `${lines.join("\n")}\n`;
}

/** @param {string} word */
const quote = (word) =>
  /^[\w./][\w./,:=@+-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/** @typedef {[flag: string, value: string] | null} Flag Null for what no flag can say. */

/** @type {(flag: string, main: string, entry: Entry) => Flag} */
function keyed(flag, main, { [main]: first, ...others }) {
  const pairs = Object.entries(others).flatMap(([key, value]) =>
    typeof value === "object"
      ? Object.entries(value).map(([inner, it]) => [`${key}.${inner}`, it])
      : [[key, value]],
  );
  const parts = [String(first), ...pairs.map((pair) => pair.join("="))];
  return parts.some((part) => part.includes(",")) || parts[0].includes("=")
    ? null
    : [flag, parts.join(",")];
}

/** @type {(entry: Entry) => Flag} */
function deviceFlag({ kind, count = 1, model, ids, locality }) {
  if (ids)
    return model || locality || ids.join("").includes(",") ? null : ["--device", ids.join(",")];
  return ["gpu", "nvme", "nic", "fpga"].includes(kind)
    ? [`--${kind}`, model ? `${count}:${model}` : String(count)]
    : null;
}

/** @type {(spec: Entry) => Flag[]} */
function flags({ hosts, devices = [], memory = [], storage = [], lease, labels = {}, ...unknown }) {
  /** @type {(flag: string, all?: Entry) => Flag[]} */
  const each = (flag, all = {}) => Object.entries(all).map((pair) => [flag, pair.join("=")]);
  const [locality, another] = new Set(devices.map((/** @type {Entry} */ it) => it.locality ?? ""));
  return [
    ...(Array.isArray(hosts)
      ? [["--host", hosts.join(",")]]
      : [["--hosts", String(hosts.count)], ...each("--host-label", hosts.labels)]),
    ...devices.map(deviceFlag),
    ...(locality ? [["--locality", locality]] : []),
    ...memory.map((/** @type {Entry} */ it) =>
      "region" in it ? keyed("--region", "region", it) : keyed("--memory", "size", it),
    ),
    ...storage.map((/** @type {Entry} */ it) => keyed("--storage", "mount", it)),
    ...(lease ? [["--lease", lease]] : []),
    ...each("--label", labels),
    ...(another !== undefined || Object.keys(unknown).length ? [null] : []),
  ];
}

/**
 * `laneyard compose` where its flags can say it all, and otherwise `laneyard apply`.
 * @param {Entry} spec
 * @param {{ tenant?: string | false, isResize?: boolean, queue?: boolean | string }} [how]
 *   `queue` may be how long to wait.
 */
export function command(spec, { tenant, isResize, queue } = {}) {
  const { name, ...wanted } = legible(spec);
  const all = flags(wanted);
  const scope = tenant ? ` --tenant ${quote(tenant)}` : "";
  const waits = queue ? [queue === true ? "--queue" : `--queue-for ${quote(queue)}`] : [];
  // A quoted delimiter keeps the shell out of the text, and no line of that YAML is a bare word.
  if (isResize || all.includes(null))
    return `${[`laneyard apply${scope}`, ...waits].join(" ")} -f - <<'END'\n${yaml(spec)}END\n`;
  // With `=`, a value that starts with a dash is not taken for a flag.
  const words = all.flatMap((it) =>
    it ? [`${it[0]}${it[1].startsWith("-") ? "=" : " "}${quote(it[1])}`] : [],
  );
  return `${[`laneyard compose ${quote(name)}${scope}`, ...words, ...waits].join(" \\\n  ")}\n`;
}
