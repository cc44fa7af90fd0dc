// Signing in.

import { useEffect, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { leaveForProvider, signIn } from "../lib/session.js";
import { Field } from "../ui/form.js";
import { Failure, Notice } from "../ui/page.js";
import { Prose } from "../ui/text.js";

export const PROVIDER = "/oidc/login";

/** @param {{ reason?: Error }} props */
export function SignIn({ reason }) {
  const [token, setToken] = useState("");
  const [work, setWork] = useState(/** @type {{ isBusy?: boolean, error?: Error }} */ ({}));
  /** @type {import("../lib/live.js").Live<{ enabled: boolean }>} */
  const provider = useLive(() => fetch("/oidc").then((reply) => reply.json()), true);
  const hasProvider = provider.data?.enabled;
  useEffect(() => {
    document.title = "Sign in · Laneyard";
    document.querySelector("input")?.focus();
  }, []);

  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    setWork({ isBusy: true });
    signIn(token.trim()).catch((error) => setWork({ error }));
  };
  const hint = hasProvider
    ? html`Single sign-on also gives
        <a href="${PROVIDER}?token" target="_blank">a token for the command line</a>.`
    : html`The director prints one when it first starts, and
        <code>laneyard tokens create</code> makes more.`;
  return html`<main class="gate">
    <form class="stack" onSubmit=${submit}>
      <h1 class="brand"><img src="/assets/icon.svg" alt="" />Laneyard</h1>
      ${
        reason &&
        !work.error &&
        html`<${Notice} tone="warn" title="You are signed out"
          ><p><${Prose} text=${reason.message} /></p
        ><//>`
      }
      ${
        hasProvider &&
        html`<a class="button primary" href=${PROVIDER} target="_self" onClick=${leaveForProvider}
            >Use single sign-on</a
          >
          <p class="or">or</p>`
      }
      <${Field}
        label="Token"
        type="password"
        autocomplete="current-password"
        placeholder="ly_…"
        required
        hint=${hint}
        value=${token}
        onValue=${setToken}
      />
      ${work.error && html`<${Failure} error=${work.error} />`}
      <button class=${hasProvider ? "" : "primary"} disabled=${work.isBusy}>Sign in</button>
    </form>
  </main>`;
}
