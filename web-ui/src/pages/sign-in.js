// Signing in.

import { useEffect, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { signIn } from "../lib/session.js";
import { Field } from "../ui/form.js";
import { Failure, Notice } from "../ui/page.js";
import { Prose } from "../ui/text.js";

/** @param {{ reason?: Error }} props */
export function SignIn({ reason }) {
  const [token, setToken] = useState("");
  const [work, setWork] = useState(/** @type {{ isBusy?: boolean, error?: Error }} */ ({}));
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
  const hint = html`The director prints one when it first starts, and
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
      <button class="primary" disabled=${work.isBusy}>Sign in</button>
    </form>
  </main>`;
}
