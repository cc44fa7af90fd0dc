// The one dialog through which things are changed. It shows a dry run first, and before anything
// that cannot be undone it has a name typed.

import { useId, useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { useLive } from "../lib/live.js";
import { Store, useStore } from "../lib/store.js";
import { noteChange } from "../lib/stream.js";
import { Field } from "./form.js";
import { Failure, Loading, Notice } from "./page.js";
import { toast } from "./toast.js";

/**
 * @template [P=unknown]
 * @typedef {object} Deed
 * @property {string} title
 * @property {string} verb
 * @property {Content} [fields] What is asked, and what is said whatever the answers.
 * @property {(form: FormData) => Promise<P> | null} [preview] Null while the form is incomplete.
 * @property {(plan: P, form: FormData) => Content} [outcome]
 * @property {(plan: P, form: FormData) => Content} [loss] If there is any, `name` must be typed.
 * @property {string} [name]
 * @property {boolean} [isDone] Whether it only tells of what has happened, which cannot be cancelled.
 * @property {(form: FormData, plan: P) => Promise<string | void>} run Resolves with what to tell the user.
 */

const current = new Store(/** @type {Deed<any> | null} */ (null));

/** What gets the focus back, even if one dialog has led to another. @type {Element | null} */
let opener = null;

/**
 * @template P
 * @param {Deed<P>} deed
 */
export function ask(deed) {
  if (!current.value) opener = document.activeElement;
  current.set(deed);
}

export const dismiss = () => current.set(null);

/**
 * @param {string} label
 * @param {() => void} onClick
 * @param {"danger" | "primary" | "small"} [style]
 */
export function button(label, onClick, style) {
  return html`<button key=${label} type="button" class=${style} onClick=${onClick}>
    ${label}
  </button>`;
}

/** @param {string[]} erases */
export const erasure = (erases) =>
  erases.length > 0 && html`<p>Everything on ${erases.join(", ")} will be erased.</p>`;

export function Dialogs() {
  const deed = useStore(current);
  return deed && html`<${Dialog} key=${deed} deed=${deed} />`;
}

/** @param {{ deed: Deed }} props */
function Dialog({ deed }) {
  const [id, dialog] = [useId(), useRef(/** @type {HTMLDialogElement | null} */ (null))];
  const [form, setForm] = useState(/** @type {FormData | null} */ (null));
  const [typed, setTyped] = useState("");
  const [work, setWork] = useState(/** @type {{ isBusy?: boolean, error?: Error }} */ ({}));
  const readForm = () => setForm(new FormData(dialog.current?.querySelector("form") ?? undefined));
  useLayoutEffect(() => {
    dialog.current?.showModal();
    // Left to itself, the browser could put the focus on a box that forces the change.
    /** @type {HTMLElement | null | undefined} */
    const first =
      dialog.current?.querySelector(".field input") ?? dialog.current?.querySelector("h2");
    first?.focus();
    readForm();
    return () => void queueMicrotask(() => opener instanceof HTMLElement && opener.focus());
  }, []);

  // The plan stands still while the user reads it. Its ETag then guards what they agreed to.
  const asked = useRef(/** @type {{ key?: string, plan?: unknown }} */ ({}));
  const answers = form && [...form];
  const preview = useLive(
    async () => {
      const key = JSON.stringify(answers);
      if (asked.current.key === key) return asked.current;
      const plan = deed.preview ? await deed.preview(/** @type {FormData} */ (form)) : true;
      return (asked.current = { key, plan });
    },
    answers,
    deed.preview ? 150 : 0,
  );

  const plan = deed.preview ? preview.data?.plan : true;
  const isPlanned = form && plan && (!deed.preview || !preview.isStale);
  const loss = form && plan ? deed.loss?.(plan, form) : null;
  const mayRun = isPlanned && !work.isBusy && (!loss || typed.trim() === deed.name);

  useLayoutEffect(() => {
    const field = /** @type {HTMLElement | null | undefined} */ (
      dialog.current?.querySelector("[data-name]")
    );
    if (document.activeElement?.id === id) field?.focus();
  }, [Boolean(loss)]);

  useLayoutEffect(() => {
    if (work.error) dialog.current?.querySelector("[role=alert]")?.scrollIntoView();
  }, [work.error]);

  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (!mayRun) return;
    setWork({ isBusy: true });
    try {
      const news = await deed.run(form, plan);
      if (news) toast(news);
      if (current.value === deed) dismiss();
      noteChange();
    } catch (error) {
      setWork({ error: /** @type {Error} */ (error) });
    }
  }

  const error = work.error ?? preview.error;
  return html`<dialog ref=${dialog} aria-labelledby=${id} onClose=${dismiss}>
    <form onInput=${readForm} onSubmit=${submit}>
      <h2 id=${id} tabindex="-1">${deed.title}</h2>
      <div class="stack">
        ${deed.fields} ${deed.preview && !preview.data && !error && html`<${Loading} />`}
        ${form && plan ? deed.outcome?.(plan, form) : null}
        ${loss && html`<${Notice} tone="warn" title="This cannot be undone">${loss}<//>`}
        ${loss && html`<${Field} label="Type ${deed.name} to go ahead" data-name value=${typed} onValue=${setTyped} />`}
        ${error && html`<${Failure} error=${error} />`}
      </div>
      <footer>
        ${!deed.isDone && html`<button type="button" onClick=${dismiss}>Cancel</button>`}
        <button class=${loss ? "destroy" : "primary"} disabled=${!mayRun}>${deed.verb}</button>
      </footer>
    </form>
  </dialog>`;
}
