// Paths from GPUs, as a grid. Choosing a cell shows the reasons for its verdict.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { distinct, rate } from "../lib/format.js";
import { Findings } from "./findings.js";
import { Segments } from "./form.js";
import { Icon } from "./icon.js";
import { Facts } from "./page.js";
import { State, tone } from "./state.js";
import { Prose, ago } from "./text.js";

/**
 * @typedef {Api.Judgement & { from: string, to: string, group: string, switches?: string[],
 *   planned?: boolean, verified?: Api.Verified | null }} Path
 */

/** @type {Record<string, string>} */
const CLASSES = {
  PIX: "at most one switch",
  PXB: "several switches",
  PHB: "one host bridge",
  NODE: "two host bridges",
  SYS: "two NUMA nodes",
};

/** @param {Api.Verified} verified */
export function measurement({ proof, detail, at, direct_bytes_per_second: speed }) {
  return html`<${State} state=${proof} /> ${speed ? `${rate(speed)}, ` : ""}${ago(at)}.
    <${Prose} text=${detail} />`;
}

/** @param {{ paths: Path[], isTerse?: boolean }} props A terse one lists only a chosen path's findings. */
export function Matrix({ paths, isTerse }) {
  const groups = distinct(paths.map((path) => path.group));
  const [wanted, setGroup] = useState("");
  const [chosen, setChosen] = useState("");
  const group = groups.includes(wanted) ? wanted : groups[0];
  const shown = paths.filter((path) => path.group === group);
  const byEnds = new Map(shown.map((path) => [`${path.from} ${path.to}`, path]));
  const [rows, columns] = [
    distinct(shown.map((it) => it.from)),
    distinct(shown.map((it) => it.to)),
  ];
  const picked = byEnds.get(chosen);

  /** @param {string} ends */
  const cell = (ends) => {
    const path = byEnds.get(ends);
    if (!path) return html`<td />`;
    const { verdict, estimated_ceiling: ceiling, verified } = path;
    return html`<td>
      <button
        type="button"
        class="tone-${tone(verdict)}"
        aria-pressed=${ends === chosen}
        onClick=${() => setChosen(ends === chosen ? "" : ends)}
      >
        <span><${Icon} name=${tone(verdict)} />${verdict}</span>
        <small>${path.class}${ceiling && ` · ${rate(ceiling.bytes_per_second)}`}</small>
        ${verified && html`<small>measured: ${verified.proof}</small>`}
      </button>
    </td>`;
  };

  const findings = (picked ? [picked] : isTerse ? [] : shown).flatMap((path) => path.findings);
  return html`<div class="matrix">
    ${
      groups.length > 1 &&
      html`<${Segments}
        label="Paths to"
        options=${groups.map((it) => [it, it])}
        value=${group}
        onValue=${setGroup}
      />`
    }
    <div class="scroll">
      <table aria-label="Paths from GPUs to ${group}">
        <thead>
          <tr>
            <th scope="col">From</th>
            ${columns.map((to) => html`<th scope="col">${to}</th>`)}
          </tr>
        </thead>
        <tbody>
          ${rows.map(
            (from) =>
              html`<tr key=${from}>
                <th scope="row">${from}</th>
                ${columns.map((to) => cell(`${from} ${to}`))}
              </tr>`,
          )}
        </tbody>
      </table>
    </div>
    <p class="muted">
      Verdicts are predicted, and rates are estimated ceilings. Choose a path for its detail.
    </p>
    ${picked && html`<${Detail} path=${picked} />`}
    ${findings.length > 0 && html`<${Findings} of=${findings} />`}
  </div>`;
}

/** @param {{ path: Path }} props */
function Detail({ path }) {
  const facts = {
    Path: `${path.from} to ${path.to}${path.planned ? ", as planned" : ""}`,
    Class: [path.class, CLASSES[path.class]].filter(Boolean).join(": "),
    Switches: path.switches?.join(" → "),
    Route: path.route,
    "Narrowest link": path.estimated_ceiling?.narrowest_link,
    Measured: path.verified && measurement(path.verified),
  };
  return html`<div class="inset" role="status"><${Facts} of=${facts} /></div>`;
}
