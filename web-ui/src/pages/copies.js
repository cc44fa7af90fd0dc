// How far a composition's stage-in, restore and checkpoints have come.

import { html } from "../lib/html.js";
import { capacity, countOf, number } from "../lib/format.js";
import { Meter } from "../ui/meter.js";
import { Panel } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, code, due, link } from "../ui/text.js";

/** @typedef {Api.Composition["mounts"][number]} Mount */

/**
 * @typedef {object} Copy
 * @property {Mount} mount
 * @property {string} name
 * @property {string} state
 * @property {boolean} isBusy
 * @property {{ bytes?: number, total_bytes?: number, trouble?: string | null, simulated?: boolean }} of
 * @property {unknown[]} notes
 */

/** @type {(mount: Mount, name: string, of: NonNullable<Mount["stage_in"]>) => Copy} */
function fetching(mount, name, of) {
  const { objects = 0, total_objects = 0, reused_bytes = 0, unchecked = 0, skipped = 0 } = of;
  const notes = [
    of.checkpoint,
    `${of.is_done ? "" : `${number(objects)} of `}${countOf(total_objects, "object")}`,
    reused_bytes > 0 && `${capacity(reused_bytes)} was there already`,
    unchecked > 0 && `${number(unchecked)} had no checksum`,
    skipped > 0 && `${number(skipped)} skipped`,
  ];
  const state = of.is_done ? "done" : of.is_listed ? "copying" : "listing";
  return { mount, name, state, isBusy: !of.is_done, of, notes };
}

/** @type {(mount: Mount, of: NonNullable<Mount["checkpoints"]>) => Copy} */
function sending(mount, of) {
  const { on_drives = 0, unsent = 0, current, newest_sent } = of;
  const notes = [
    current && `sending ${current}`,
    newest_sent && `newest sent is ${newest_sent}`,
    `${number(on_drives)} on its drives`,
  ];
  const state = unsent ? `${number(unsent)} unsent` : newest_sent ? "all sent" : "watching";
  return { mount, name: "Checkpoints", state, isBusy: unsent > 0, of, notes };
}

/** @type {(mount: Mount) => Copy[]} */
function copiesOf(mount) {
  const { stage_in, restore, checkpoints } = mount;
  return [
    ...(stage_in ? [fetching(mount, "Stage-in", stage_in)] : []),
    ...(restore?.checkpoint || restore?.trouble ? [fetching(mount, "Restore", restore)] : []),
    ...(checkpoints ? [sending(mount, checkpoints)] : []),
  ];
}

/** @type {import("../ui/table.js").Column<Copy>[]} */
const COLUMNS = [
  { title: "Mount", cell: (it) => code(it.mount.mount) },
  { title: "Host", cell: (it) => link("hosts", it.mount.host) },
  { title: "Copy", text: (it) => it.name },
  {
    title: "State",
    cell: ({ of, isBusy, state }) =>
      html`<${State} state=${of.trouble ? "degraded" : isBusy ? "preparing" : "ready"}
        >${state}<//
      >`,
  },
  {
    title: "Progress",
    style: "bar",
    isOptional: true,
    cell: ({ isBusy, of: { bytes = 0, total_bytes = 0 } }) =>
      isBusy &&
      total_bytes > 0 &&
      html`<${Meter} claimed=${bytes} free=${total_bytes - bytes} other=${0} />`,
  },
  {
    title: "Size",
    style: "figure",
    isOptional: true,
    text: ({ isBusy, of: { bytes = 0, total_bytes = 0 } }) =>
      total_bytes ? `${isBusy ? `${capacity(bytes)} of ` : ""}${capacity(total_bytes)}` : null,
  },
  {
    title: "Note",
    style: "prose",
    cell: ({ notes, of, mount: { sends_until }, name }) =>
      html`${notes.filter(Boolean).join(", ")}${of.simulated && " (simulated)"}
      ${of.trouble && html`<br /><${Prose} text=${of.trouble} />`}
      ${sends_until && name === "Checkpoints" && html`<br />What is still unsent ${due(sends_until)} stays in a volume.`}`,
  },
];

/** @param {Api.Composition} composition */
export function copiesPanel({ mounts }) {
  const rows = mounts.flatMap(copiesOf);
  return (
    rows.length > 0 &&
    html`<${Panel} title="Staging and checkpoints" aside="Through host memory" isFlush>
      <${Table} label="Copies" columns=${COLUMNS} rows=${rows} />
    <//>`
  );
}
