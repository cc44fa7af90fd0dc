// What an operator can do to a fabric and its chassis.

import { html } from "../lib/html.js";
import { gather, send } from "../lib/api.js";
import { distinct } from "../lib/format.js";
import { hasRight, isAtLeast } from "../lib/session.js";
import { owners } from "../map/rack.js";
import { ask, button } from "../ui/dialog.js";
import { Check } from "../ui/form.js";
import { Facts } from "../ui/page.js";
import { adoption } from "../ui/state.js";
import { some } from "../ui/text.js";
import { maintenance } from "./withholding.js";

/**
 * Who has a device now, and would not have it then.
 * @param {Api.Device[]} before
 * @param {Api.Device[]} after
 */
function losers(before, after) {
  const kept = new Map(after.map((it) => [it.id, owners([it]).map((owner) => owner.id)]));
  const all = before.flatMap((it) =>
    owners([it]).filter((owner) => kept.get(it.id)?.includes(owner.id) === false),
  );
  return distinct(all.map((owner) => `${owner.tenant}/${owner.name}`));
}

/** @param {Api.Fabric} fabric */
export function fabricAction(fabric) {
  if (!isAtLeast("operator")) return null;
  if (adoption(fabric) !== "adopted") return button("Adopt…", () => adopt(fabric), "primary");
  return hasRight("erase") && button("Erase new drives…", () => adopt(fabric), "danger");
}

/** @param {Api.Fabric} fabric */
function adopt(fabric) {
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
    ${
      hasRight("erase") &&
      html`<${Check} name="erase" defaultChecked=${isAdopted}
        >Erase the drives and memory that are quarantined because they may hold someone's data<//
      >`
    }`,
    preview: async (form) => {
      /** @type {[Api.Adoption, Api.Page<Api.Device>]} */
      const [after, before] = await Promise.all([
        request(form, { dry_run: true }),
        gather("devices", { fabric: name }),
      ]);
      return { ...after, losers: losers(before.items, after.devices) };
    },
    outcome: ({ devices }) => {
      const states = [...Map.groupBy(devices, (it) => it.state)];
      const facts = states.map(([state, all]) => [
        state,
        some(
          all.map((it) => it.id),
          24,
        ),
      ]);
      return html`<h3>Its devices afterwards</h3>
        <${Facts} of=${Object.fromEntries(facts)} />`;
    },
    // Even with none listed, a drive that turns up meanwhile would be erased.
    loss: ({ erases, losers }, form) =>
      (form.has("erase") || erases.length + losers.length > 0) &&
      html`${
          losers.length > 0 &&
          html`<p>
            The record of ${losers.join(", ")} is out of date. Each loses devices, with any scratch
            on them.
          </p>`
        }
        <p>
          ${erases.length ? `Everything on ${erases.join(", ")} will be erased.` : "No drive is to be erased just now."}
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
