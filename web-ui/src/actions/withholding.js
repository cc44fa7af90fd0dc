// Maintenance, which devices, chassis and hosts all have.

import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { ask, button } from "../ui/dialog.js";
import { Field } from "../ui/form.js";

/** @param {string} effect */
export const reasonField = (effect) =>
  html`<p>${effect}</p>
    <${Field} label="Reason, for others to see" name="reason" />`;

/** @param {FormData} form */
export const reasonOf = (form) => ({ reason: String(form.get("reason")).trim() || undefined });

/**
 * @param {object} target
 * @param {string} target.name
 * @param {string[]} target.path
 * @param {string | null} [target.reason] Why it is in maintenance, if it is.
 * @param {string} target.effect
 * @param {"small"} [style]
 */
export function maintenance({ name, path, reason, effect }, style) {
  const route = [...path, "maintenance"];
  const begin = () =>
    ask({
      title: `Put ${name} in maintenance`,
      verb: "Begin maintenance",
      fields: reasonField(effect),
      run: (form) =>
        send("PUT", route, { body: reasonOf(form) }).then(() => `${name} is in maintenance.`),
    });
  const end = () =>
    ask({
      title: `End the maintenance of ${name}`,
      verb: "End maintenance",
      fields: html`<p>The reason given was: ${reason}</p>`,
      run: () => send("DELETE", route).then(() => `${name} is back in service.`),
    });
  return reason ? button("End maintenance…", end, style) : button("Maintenance…", begin, style);
}
