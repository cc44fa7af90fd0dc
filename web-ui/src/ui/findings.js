// What is wrong, each thing with its fix.

import { html } from "../lib/html.js";
import { Panel } from "./page.js";
import { State } from "./state.js";
import { Prose } from "./text.js";

const GRAVITY = ["problem", "warning", "unknown"];

/**
 * Each is said once, the gravest first, and those with one fix stand together.
 * @param {{ of: Api.Finding[] }} props
 */
export function Findings({ of }) {
  const once = [...new Map(of.map((finding) => [finding.detail, finding])).values()];
  once.sort((a, b) => GRAVITY.indexOf(a.severity) - GRAVITY.indexOf(b.severity));
  /** @param {Api.Finding} finding */
  const seen = ({ detail, source }) =>
    html`<p>
      <${Prose} text=${detail} /> ${source && html`<span class="muted mono">${source}</span>`}
    </p>`;
  const groups = [...Map.groupBy(once, (it) => `${it.severity} ${it.fix}`)].map(([key, all]) => {
    const [{ severity, fix, needs_reboot }] = all;
    return html`<li key=${key}>
      <${State} state=${severity} />
      <div>
        ${all.map(seen)}
        <p class="muted">
          <b>Fix:</b> <${Prose} text=${fix} />${needs_reboot && " That takes a reboot."}
        </p>
      </div>
    </li>`;
  });
  return html`<ul class="findings">
    ${groups}
  </ul>`;
}

/** @param {Api.Finding[]} findings */
export function findingsPanel(findings) {
  return (
    findings.length > 0 &&
    html`<${Panel} title="Findings" isFlush><${Findings} of=${findings} /><//>`
  );
}
