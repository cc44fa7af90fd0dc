// What an operator can do to a device.

import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { tenant } from "../lib/router.js";
import { hasRight, isAtLeast } from "../lib/session.js";
import { ask, button } from "../ui/dialog.js";
import { Check, Field } from "../ui/form.js";
import { createVolume } from "./data.js";
import { maintenance, reasonField, reasonOf } from "./withholding.js";

/** @param {Api.Device} device */
export function deviceActions(device) {
  const { id, kind, state } = device;
  const isLoose =
    !["claimed", "foreign", "reserved", "unreachable"].includes(state) && !device.volume;
  const effect = "It will not be lent again. A composition that has it keeps it.";
  // Its chassis's maintenance is ended on its fabric's page.
  const isChassis = device.maintenance?.startsWith(`${device.chassis} is in maintenance: `);
  return (
    isAtLeast("operator") && [
      state === "foreign" && !device.memory && button("Adopt…", () => adopt(device), "primary"),
      maintenance({
        name: id,
        path: ["devices", id],
        reason: isChassis ? null : device.maintenance,
        effect,
      }),
      device.quarantine
        ? button("Admit…", () => admit(device))
        : button("Quarantine…", () => quarantine(device)),
      isLoose &&
        kind === "nvme" &&
        device.quarantine &&
        button("Import as a volume…", () => createVolume(id)),
      isLoose &&
        hasRight("erase") &&
        ["gpu", "nvme", "memory"].includes(kind) &&
        button(kind === "gpu" ? "Reset…" : "Erase…", () => erase(device), "danger"),
    ]
  );
}

/** @param {Api.Device} device */
function quarantine({ id }) {
  ask({
    title: `Quarantine ${id}`,
    verb: "Quarantine",
    fields: reasonField(
      "It is withheld from the pool until it is admitted. If it is claimed, that begins when it is released.",
    ),
    run: (form) =>
      send("POST", ["devices", id, "quarantine"], { body: reasonOf(form) }).then(
        () => `${id} is quarantined.`,
      ),
  });
}

/** @param {Api.Device} device */
function admit({ id, kind, quarantine, needs_cleaning }) {
  ask({
    title: `Admit ${id}`,
    verb: "Admit",
    name: id,
    fields: html`<p>This ends its quarantine, whose reason was: ${quarantine}</p>
      ${needs_cleaning && kind === "nvme" && html`<p>It may hold data. If that is not wanted, use <b>Erase</b> instead, and if it is, <b>Import as a volume</b>.</p>`}
      ${needs_cleaning && html`<${Check} name="as_is">Lend it as it is, without cleaning it<//>`}`,
    loss: (_, form) =>
      form.has("as_is") && html`<p>Whatever ${id} holds will go to its next user.</p>`,
    run: (form) =>
      send("POST", ["devices", id, "admit"], { query: { as_is: form.has("as_is") } }).then(
        () => `${id} is admitted.`,
      ),
  });
}

/** @param {Api.Device} device */
function erase({ id, kind, model, serial }) {
  const verb = kind === "gpu" ? "Reset" : "Erase";
  const path = ["devices", id, "erase"];
  ask({
    title: `${verb} ${id}`,
    verb,
    name: id,
    fields: html`<p>It is cleaned and then freed. That ends any quarantine.</p>`,
    preview: () => send("POST", path, { query: { dry_run: true } }),
    loss: () =>
      html`<p>Everything on ${id} (${model}${serial && `, serial ${serial}`}) will be lost.</p>`,
    run: () => send("POST", path).then(() => `${id} is being cleaned.`),
  });
}

/** @param {Api.Device} device */
function adopt({ id, hosts, shares_port_with }) {
  const ids = [id, ...shares_port_with];
  /** @type {(form: FormData, query?: Query) => Promise<Api.Composition>} */
  const request = (form, query) =>
    send("POST", ["compositions", String(form.get("to")).trim(), "adopt"], {
      query: { ...query, tenant: tenant() },
      body: { ids },
    });
  ask({
    title: `Adopt ${ids.join(", ")}`,
    verb: "Adopt",
    fields: html`<p>
        It stays bound to ${hosts[0] ?? "its host"}, and its users are not disturbed.
      </p>
      <${Field} label="Into composition" name="to" hint="It is created if need be." />`,
    preview: (form) => (String(form.get("to")).trim() ? request(form, { dry_run: true }) : null),
    run: (form) => request(form).then(({ name }) => `${id} now belongs to ${name}.`),
  });
}
