// One tenant's tokens.

import { html } from "../lib/html.js";
import { createToken, isMine, revokeToken } from "../actions/tokens.js";
import { secondsTo } from "../lib/format.js";
import { tenant } from "../lib/router.js";
import { isAtLeast } from "../lib/session.js";
import { CREATED } from "../ui/columns.js";
import { button } from "../ui/dialog.js";
import { ListPage } from "../ui/list.js";
import { Barred } from "../ui/page.js";
import { State } from "../ui/state.js";
import { deadline } from "../ui/text.js";

/** @param {Api.Token} token */
function expiry({ expires_at }) {
  if (!expires_at) return html`<span class="muted">never</span>`;
  return secondsTo(expires_at) > 0 ? deadline(expires_at) : html`<${State} state="expired" />`;
}

/** @type {import("../ui/table.js").Column<Api.Token>[]} */
const COLUMNS = [
  {
    title: "Name",
    text: (it) => it.name,
    cell: (it) => html`<b>${it.name}</b> ${isMine(it) && html`<span class="tag">yours</span>`}`,
    style: "prose",
  },
  { title: "Tenant", text: (it) => it.tenant, cell: null },
  { title: "Person", text: (it) => it.person, style: "prose", isOptional: true },
  { title: "Role", text: (it) => it.role },
  { title: "Rights", text: (it) => it.rights.join(", ") },
  CREATED,
  { title: "Expires", text: (it) => it.expires_at, cell: expiry },
  {
    title: "Action",
    cell: (it) => button("Revoke…", () => revokeToken(it), "small"),
    style: "figure",
  },
];

export function Tokens() {
  if (!isAtLeast("admin")) return html`<${Barred} title="Tokens">Only an admin manages tokens.<//>`;
  return html`<${ListPage}
    list="tokens"
    scope=${{ tenant: tenant() }}
    columns=${COLUMNS}
    id=${(/** @type {Api.Token} */ it) => it.name}
    lead="What people and programs of tenant ${tenant()} sign in with."
    actions=${button("New token…", createToken, "primary")}
    ifEmpty=${html`<p>Give each person or program its own, so that one can be revoked alone.</p>`}
  />`;
}
