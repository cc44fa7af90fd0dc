// Renewing a composition's lease, and taking one out of the queue.

import { html } from "../lib/html.js";
import { clock, get, send } from "../lib/api.js";
import { duration, moment, period, remaining, seconds, secondsTo } from "../lib/format.js";
import { useGet } from "../lib/live.js";
import { ask } from "../ui/dialog.js";
import { Check, Field } from "../ui/form.js";

/** @param {{ of: Api.Composition }} props */
function Length({ of: { tenant, spec } }) {
  /** @type {import("../lib/live.js").Live<Api.Tenant>} */
  const { data } = useGet(["tenants", tenant]);
  const most = data?.settings.max_lease;
  return html`<${Field}
      label="New length, from now"
      name="length"
      defaultValue=${spec.lease}
      placeholder="8h"
      hint="Such as 90m, 8h or 7d.${most ? ` Tenant ${tenant} allows up to ${period(most)}.` : ""}"
    />
    ${data && !most && html`<${Check} name="forever">Keep it until it is decomposed, with no lease<//>`}`;
}

/** @param {Api.Composition} it */
export function renew(it) {
  const { name, tenant, etag } = it;
  const end = it.expires_at ?? "";
  ask({
    title: `Renew ${name}`,
    verb: "Renew",
    fields: html`<p>Its lease ends ${remaining(end)}, at ${moment(end)}.</p>
      <${Length} of=${it} />`,
    preview: async (form) => (form.has("forever") ? Infinity : seconds(String(form.get("length")))),
    outcome: (length) =>
      length < Infinity &&
      html`<p class="muted">
        It would end in
        ${duration(length)}${length < secondsTo(end) && html`, <b>which is sooner than before</b>`}.
      </p>`,
    run: async (_, length) => {
      const expires_at = length < Infinity ? new Date((await clock()) + 1000 * length) : null;
      await send("POST", ["compositions", name, "renew"], {
        query: { tenant },
        body: { expires_at },
        etag,
      });
      return expires_at
        ? `The lease of ${name} now ends at ${moment(expires_at)}.`
        : `${name} no longer has a lease.`;
    },
  });
}

/** @param {Api.Composition} it */
export function leaveQueue({ name, tenant, etag }) {
  const path = ["compositions", name];
  ask({
    title: `Take ${name} out of the queue`,
    verb: "Leave the queue",
    fields: html`<p>It holds nothing yet. Its request and its place are forgotten.</p>`,
    run: async () => {
      // The same request would decompose one whose turn has come, and no name has been typed.
      /** @type {Api.Composition} */
      const { queue, state } = await get(path, { tenant });
      if (!queue) throw new Error(`it is no longer in the queue, but ${state}`);
      await send("DELETE", path, { query: { tenant }, etag });
      return `${name} has left the queue.`;
    },
  });
}
