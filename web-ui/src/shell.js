// What surrounds every page: the navigation, and the state of the connection.

import { useEffect, useState } from "./vendor/preact.js";
import { html } from "./lib/html.js";
import { gather } from "./lib/api.js";
import { capital, moment } from "./lib/format.js";
import { useLive } from "./lib/live.js";
import { go, href, place, tenant } from "./lib/router.js";
import { isAtLeast, mayChange, seesAllTenants, session, signOut } from "./lib/session.js";
import { remember, useStore } from "./lib/store.js";
import { connection, follow } from "./lib/stream.js";
import { PROVIDER } from "./pages/sign-in.js";
import { Dialogs } from "./ui/dialog.js";
import { Choice, Segments } from "./ui/form.js";
import { Icon } from "./ui/icon.js";
import { State } from "./ui/state.js";
import { Toasts, toast } from "./ui/toast.js";

/** @type {Record<string, import("./ui/icon.js").IconName[]>} */
const SECTIONS = {
  Site: ["overview", "map"],
  Lent: ["compositions", "queue", "volumes", "sources", "regions"],
  Hardware: ["devices", "hosts", "fabrics"],
  Teams: ["tenants", "tokens", "usage"],
  Tools: ["history", "doctor", "sizing"],
};
const THEMES = [
  ["system", "Auto"],
  ["light", "Light"],
  ["dark", "Dark"],
];

/** @type {(name: string) => [label: string, path: string[]]} */
function destination(name) {
  // A list of one would only be in the way.
  if (name === "tenants" && !seesAllTenants())
    return ["Quota", [name, session.value.user?.tenant ?? ""]];
  return [capital(name), name === "overview" ? [] : [name]];
}

/** @param {{ children: Content }} props */
export function Shell({ children }) {
  useEffect(follow, []);
  const [section = "overview"] = useStore(place).path;
  /** @param {import("./ui/icon.js").IconName} name */
  const entry = (name) => {
    const [label, path] = destination(name);
    return (
      (name !== "tokens" || isAtLeast("admin")) &&
      html`<a href=${href(path)} aria-current=${name === section ? "page" : undefined}>
        <${Icon} name=${name} />${label}
      </a>`
    );
  };
  return html`<div class="shell">
    <header class="sidebar">
      <button class="skip" onClick=${() => document.querySelector("main")?.focus()}>
        Skip to the page
      </button>
      <a class="brand" href=${href([])}><img src="/assets/icon.svg" alt="" />Laneyard</a>
      ${seesAllTenants() && html`<${Tenants} />`}
      ${mayChange(tenant()) && html`<a class="button primary" href=${href(["compose"])}><${Icon} name="plus" />Compose</a>`}
      <nav aria-label="Pages">
        ${Object.entries(SECTIONS).map(([name, all]) => html`<div role="group" aria-label=${name}>${all.map(entry)}</div>`)}
        <div>
          <a href="/docs/" target="_blank"><${Icon} name="book" />REST API</a>
          ${session.value.user?.person && html`<a href="${PROVIDER}?token&tenant=${session.value.user.tenant}" target="_blank"><${Icon} name="copy" />CLI token</a>`}
        </div>
      </nav>
      <${Account} />
    </header>
    <main tabindex="-1"><${CutOff} />${children}</main>
    <${Dialogs} /><${Toasts} />
  </div>`;
}

function Tenants() {
  /** @type {import("./lib/live.js").Live<Api.Page<Api.Tenant>>} */
  const { data } = useLive(() => gather("tenants", {}), true);
  const names = data?.items.map((it) => it.name) ?? [];
  /** @param {string} name */
  const choose = (name) => go(href(place.value.path.slice(0, 1), { tenant: name }));
  return (
    names.length > 1 &&
    html`<${Choice} label="Tenant" options=${names} value=${tenant()} onValue=${choose} />`
  );
}

function Account() {
  const { user } = session.value;
  const { state } = useStore(connection);
  const root = document.documentElement.dataset;
  const [theme, setTheme] = useState(root.theme ?? "system");
  /** @param {string} it */
  const choose = (it) => {
    setTheme((root.theme = it));
    remember("theme", it);
  };
  const leave = () =>
    signOut().catch((error) => toast(`You are still signed in: ${error.message}.`, "warn"));
  const [like, word] = {
    live: ["online", "Live"],
    connecting: ["binding", "Connecting"],
    "cut-off": ["offline", "Cut off"],
  }[state];
  const about = [
    `Rights: ${user?.rights.join(", ") || "none"}`,
    user?.expires_at && `Expires at ${moment(user.expires_at)}`,
  ]
    .filter(Boolean)
    .join(". ");
  return html`<div class="account">
    <${Segments} label="Theme" options=${THEMES} value=${theme} onValue=${choose} />
    <p title=${about}>
      <span class="who">${user?.tenant}/${user?.person ?? user?.name}</span>
      <span class="role">${user?.role}</span>
    </p>
    <p>
      <span data-connection=${state}><${State} state=${like}>${word}<//></span
      ><button class="plain" onClick=${leave}>Sign out</button>
    </p>
  </div>`;
}

function CutOff() {
  const { state, heardAt } = useStore(connection);
  return html`<div class="cut-off" role="alert">
    ${
      state === "cut-off" &&
      html`<p class="tone-bad">
        <${Icon} name="bad" /><b>Cut off from the director.</b>
        <span
          >This page is as it was at ${heardAt && moment(heardAt).slice(11)}, and will catch up by
          itself.</span
        >
      </p>`
    }
  </div>`;
}
