// States, each as a word, a shape and a colour.

import { html } from "../lib/html.js";
import { Icon } from "./icon.js";

/** @typedef {"good" | "held" | "busy" | "idle" | "paused" | "warn" | "bad" | "unknown"} Tone */

/** @type {[Tone, string][]} */
const TONES = [
  ["good", "free ready online direct adopted bound leader"],
  ["held", "claimed composed"],
  ["busy", "composing decomposing binding preparing draining cleaning unbinding dirty"],
  ["idle", "idle reserved unbound agentless standby"],
  ["paused", "maintenance queued observed undecided"],
  ["warn", "degraded warning foreign quarantined impaired unavailable stuck frozen away"],
  ["bad", "failed unreachable offline lost problem broken compat-only empty expired"],
];
const TONE_OF = new Map(TONES.flatMap(([tone, all]) => all.split(" ").map((it) => [it, tone])));

/**
 * A later director may have states that this console has never heard of.
 * @param {string} state
 */
export const tone = (state) => TONE_OF.get(state) ?? "unknown";

/** @param {{ state: string, children?: Content }} props */
export function State({ state, children }) {
  const name = tone(state);
  return html`<span class="state tone-${name}"><${Icon} name=${name} />${children ?? state}</span>`;
}

/** @param {Api.Host} host */
export const hostState = (host) => (host.agentless ? "agentless" : host.agent.state);

/** @param {Api.Fabric} fabric */
export function adoption({ frozen, adopted }) {
  return frozen ? "frozen" : adopted ? "adopted" : "observed";
}
