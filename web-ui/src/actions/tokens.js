// Creating and revoking tokens.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { gather, send } from "../lib/api.js";
import { capital, remaining } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { go, href, tenant } from "../lib/router.js";
import { ROLES, hasRight, seesAllTenants, session } from "../lib/session.js";
import { ask } from "../ui/dialog.js";
import { Check, Choice, Field, periodOf, textOf } from "../ui/form.js";
import { Notice } from "../ui/page.js";
import { Snippet } from "../ui/text.js";

/** @type {Record<string, string>} */
const DUTIES = {
  viewer: "A viewer reads the inventory, and its tenant's affairs.",
  user: "A user composes in its tenant.",
  operator: "An operator looks after the hardware, and composes in any tenant.",
  admin: "An admin does what an operator does, and manages tenants, tokens, agents and backups.",
};

/** @type {[Api.Right, string][]} */
const RIGHTS = [
  ["force", "Take devices that are in use, or whose host is dead."],
  ["erase", "Erase devices, and other tenants' data."],
  ["audit", "Read every tenant's affairs, as operators do anyway."],
];

function Powers() {
  /** @type {import("../lib/live.js").Live<Api.Page<Api.Tenant>>} */
  const { data } = useLive(() => gather("tenants", {}), true);
  const [[home, setHome], [role, setRole]] = [useState(tenant()), useState("user")];
  // Nobody can give a right that they lack.
  const held = RIGHTS.filter(([it]) => (it === "audit" ? seesAllTenants() : hasRight(it)));
  return html`<div class="fields pair">
      <${Choice}
        label="Tenant"
        name="tenant"
        options=${data?.items.map((it) => it.name) ?? []}
        value=${home}
        onValue=${setHome}
      />
      <${Choice} label="Role" name="role" options=${ROLES} value=${role} onValue=${setRole} />
      <small aria-live="polite">${DUTIES[role]}</small>
    </div>
    <fieldset class="group">
      <legend>Rights <small>which no role includes</small></legend>
      ${held.map(([it, text]) => html`<${Check} name="right" value=${it}><b>${capital(it)}.</b> ${text}<//>`)}
    </fieldset>`;
}

export function createToken() {
  ask({
    title: "New token",
    verb: "Create",
    fields: html`<${Field} label="Name" name="name" required maxlength="128" placeholder="ci" />
      <${Powers} />
      <${Field}
        label="Valid for"
        name="valid_for"
        defaultValue="90d"
        placeholder="No limit"
        hint="Leave it empty for a token that does not expire."
      />`,
    run: async (form) => {
      const body = {
        name: textOf(form, "name") ?? "",
        role: form.get("role"),
        rights: form.getAll("right"),
        valid_for: periodOf(form, "valid_for"),
      };
      reveal(await send("POST", ["tokens"], { query: { tenant: textOf(form, "tenant") }, body }));
    },
  });
}

/** @param {Api.Token} token */
function reveal({ name, tenant: home, token, expires_at }) {
  ask({
    title: `The token ${home}/${name}`,
    verb: "Done",
    isDone: true,
    fields: html`<${Notice} tone="warn" title="Copy it now">
        <p>The director keeps only its hash, so it cannot be shown again.</p>
      <//>
      <div class="inset"><${Snippet} label="the token" text=${token} /></div>
      <p class="muted">
        It signs in here, and with <code>laneyard login</code>.
        ${expires_at ? `It expires ${remaining(expires_at)}.` : "It does not expire."}
      </p>`,
    run: async () => void (home !== tenant() && go(href(["tokens"], { tenant: home }))),
  });
}

/** @param {Api.Token} token */
export function isMine({ name, tenant }) {
  return name === session.value.user?.name && tenant === session.value.user.tenant;
}

/** @param {Api.Token} token */
export function revokeToken(token) {
  const { name, tenant } = token;
  ask({
    title: `Revoke the token ${tenant}/${name}`,
    verb: "Revoke",
    name,
    loss: () =>
      html`<p>It stops working at once, and its sessions end. What it has composed stays.</p>
        ${isMine(token) && html`<p><b>You are signed in with it.</b></p>`}`,
    run: () =>
      send("DELETE", ["tokens", name], { query: { tenant } }).then(() => `${name} is revoked.`),
  });
}
