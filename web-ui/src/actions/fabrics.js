// What an administrator can do to a fabric and its chassis.

import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { ask } from "../ui/dialog.js";
import { Check } from "../ui/form.js";
import { State, adoption } from "../ui/state.js";
import { maintenance } from "./withholding.js";

/** @param {Api.Fabric} fabric */
export function adopt(fabric) {
  const { name } = fabric;
  const isAdopted = adoption(fabric) === "adopted";
  /** @type {(form: FormData, query?: Query) => Promise<Api.Adoption>} */
  const request = (form, query) =>
    send("POST", ["fabrics", name, "adopt"], {
      query: { ...query, erase_drives: form.has("erase") },
    });
  ask({
    title: isAdopted ? `Erase the new drives of ${name}` : `Adopt ${name}`,
    verb: isAdopted ? "Erase" : "Adopt",
    name,
    fields: html`${!isAdopted && html`<p>Its unbound devices join the pool. What is bound stays bound.</p>`}
      <${Check} name="erase" defaultChecked=${isAdopted}
        >Erase the drives and memory that are quarantined because they may hold someone's data<//
      >`,
    preview: (form) => request(form, { dry_run: true }),
    outcome: ({ devices }) =>
      html`<p class="key">
        Afterwards:
        ${[...Map.groupBy(devices, (it) => it.state)].map(([state, all]) => html`<${State} state=${state}>${all.length} ${state}<//>`)}
      </p>`,
    // Even with none listed, one that turns up meanwhile would be erased.
    loss: ({ erases }, form) =>
      (form.has("erase") || erases.length > 0) &&
      html`<p>
        ${erases.length ? `Everything on ${erases.join(", ")} will be erased.` : "There is none to erase just now."}
      </p>`,
    run: (form) =>
      request(form).then(() => (isAdopted ? "They are being erased." : `${name} is adopted.`)),
  });
}

/** @type {(fabric: Api.Fabric, chassis: Api.FabricChassis) => Content} */
export function chassisAction(fabric, { name, maintenance: reason }) {
  const effect = "None of its devices will be lent again. Compositions keep those that they have.";
  return maintenance(
    { name, path: ["fabrics", fabric.name, "chassis", name], reason, effect },
    "small",
  );
}
