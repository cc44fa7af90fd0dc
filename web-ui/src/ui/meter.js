// Shares of a whole, as one bar. The same figures always stand beside it in words.

import { html } from "../lib/html.js";
import { total } from "../lib/format.js";

/**
 * Folds devices' states into the three that a bar shows.
 * @param {Api.Tally[]} tallies
 */
export function shares(...tallies) {
  /** @param {(states: Api.Tally) => number | undefined} count */
  const sum = (count) => tallies.reduce((all, states) => all + (count(states) ?? 0), 0);
  const [claimed, free] = [sum((it) => it.claimed), sum((it) => it.free)];
  return { claimed, free, other: sum(total) - claimed - free };
}

/** @param {{ claimed: number, free: number, other: number }} props */
export function Meter({ claimed, free, other }) {
  const parts = Object.entries({ claimed, other, free }).filter(([, amount]) => amount > 0);
  const whole = claimed + free + other;
  return html`<span class="meter" aria-hidden="true">
    ${parts.map(([name, amount]) => html`<i class="share-${name}" style=${{ flexGrow: (100 * amount) / whole }} />`)}
  </span>`;
}
