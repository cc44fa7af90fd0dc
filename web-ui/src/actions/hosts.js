// What an operator can do to a host.

import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { hasRight, isAtLeast } from "../lib/session.js";
import { owners } from "../map/rack.js";
import { ask, button, erasure } from "../ui/dialog.js";
import { Check } from "../ui/form.js";
import { maintenance } from "./withholding.js";

/** @param {Api.Host} host */
export function hostActions(host) {
  const { name, keep_off, agent } = host;
  const effect = "It will be given no more devices, and keeps those that it has.";
  const isAway = agent.state !== "online";
  return (
    isAtLeast("operator") && [
      maintenance({ name, path: ["hosts", name], reason: host.maintenance, effect }),
      button("Settings…", () => configure(host)),
      keep_off
        ? button("It is not off…", () => declareOn(host))
        : isAway && button("It is off…", () => declareOff(host)),
      isAway &&
        hasRight("force") &&
        hasRight("erase") &&
        host.devices.length > 0 &&
        button("Reclaim…", () => reclaim(host), "danger"),
    ]
  );
}

/** @param {Api.Host} host */
function configure({ name, cleaning, agentless }) {
  ask({
    title: `Settings of ${name}`,
    verb: "Save",
    fields: html`<${Check} name="cleaning" defaultChecked=${cleaning}
        ><b>Cleaning host.</b> It cleans its fabrics' devices, and takes no compositions.<//
      >
      <${Check} name="agentless" defaultChecked=${agentless}
        ><b>No agent.</b> It changes only while it is off, and nothing on it is confirmed.<//
      >`,
    run: async (form) => {
      await send("PATCH", ["hosts", name], {
        body: { cleaning: form.has("cleaning"), agentless: form.has("agentless") },
      });
      return `The settings of ${name} are saved.`;
    },
  });
}

/** @param {Api.Host} host */
function declareOff({ name }) {
  ask({
    title: `Say that ${name} is off`,
    verb: "It is off",
    name,
    fields: html`<p>
      The changes that wait for that go ahead. Keep it off until its page no longer says to.
    </p>`,
    loss: () => html`<p>If ${name} is in fact running, it may crash and lose unwritten data.</p>`,
    run: () =>
      send("PUT", ["hosts", name, "off"]).then(
        () => `Start ${name} once this page no longer says to keep it off.`,
      ),
  });
}

/** @param {Api.Host} host */
function declareOn({ name }) {
  ask({
    title: `Take back the word that ${name} is off`,
    verb: "Take it back",
    fields: html`<p>What the switch has been told already may still happen.</p>`,
    run: () =>
      send("DELETE", ["hosts", name, "off"]).then(() => `${name} is no longer taken to be off.`),
  });
}

/** @param {Api.Host} host */
function reclaim({ name }) {
  const path = ["hosts", name, "reclaim"];
  ask({
    title: `Reclaim ${name}`,
    verb: "Reclaim",
    name,
    preview: () =>
      /** @type {Promise<Api.Reclamation>} */ (send("POST", path, { query: { dry_run: true } })),
    loss: ({ devices, erases }) => {
      const users = owners(devices).map((owner) => `${owner.tenant}/${owner.name}`);
      return html`<p>
          ${devices.map((it) => it.id).join(", ")} will be taken from
          ${name}${users.length > 0 && `, and from ${users.join(", ")}`}.
        </p>
        ${erasure(erases)}
        ${devices.some((it) => it.memory) && html`<p>Its pooled memory will be erased, except for regions.</p>`}
        <p>If it is in fact running, it may crash.</p>`;
    },
    run: () => send("POST", path).then(() => `The devices of ${name} are being taken back.`),
  });
}
