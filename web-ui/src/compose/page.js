// Composing and resizing: a form, its dry run as it is typed, and the rack that it would land in.

import { useEffect, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { erasable } from "../actions/compositions.js";
import { Refusal, get, send } from "../lib/api.js";
import { byName, capital } from "../lib/format.js";
import { useLive, useSummary } from "../lib/live.js";
import { go, href, place, tenant } from "../lib/router.js";
import { mayChange, session } from "../lib/session.js";
import { Picture, RackChoice, useRack } from "../map/picture.js";
import { rackOf, racks } from "../map/rack.js";
import { ask, erasure } from "../ui/dialog.js";
import { Field, Segments } from "../ui/form.js";
import { Awaited, Barred, Failure, Loading, Notice, Page, Panel, whenLoaded } from "../ui/page.js";
import { Snippet } from "../ui/text.js";
import { SUGGESTION, firstDraft, fromSpec, toSpec, togglePick } from "./draft.js";
import { Fields, canQueue } from "./form.js";
import { Plan, Refused } from "./plan.js";
import { command, yaml } from "./request.js";
import { useUnsent } from "./unsent.js";

const TYPING_MS = 200;
/** Lets the dry run begin before a name has been thought of. */
const UNNAMED = "unnamed";

/** @typedef {import("./draft.js").Draft} Draft */

/** @param {string} title */
const barred = (title) =>
  html`<${Barred} title=${title}>You may look at tenant ${tenant()}, but not change it.<//>`;

export function Compose() {
  if (!mayChange(tenant())) return barred("Compose");
  return html`<${Page}
    title="Compose"
    lead="Nothing changes until you say so. The plan follows what you type."
  >
    <${Editor} first=${firstDraft(place.value.query)} />
  <//>`;
}

/** @param {{ name: string }} props */
export function Resize({ name }) {
  // Read once: the form is a change to this revision, and is refused if another comes first.
  const [read, setRead] = useState(/** @type {{ it?: Api.Composition, error?: Error }} */ ({}));
  const load = () =>
    void get(["compositions", name], { tenant: tenant() }).then(
      (it) => setRead({ it }),
      (error) => setRead({ error }),
    );
  useEffect(load, []);
  if (!mayChange(tenant())) return barred(`Resize ${name}`);
  if (!read.it) return html`<${Awaited} list="compositions" name=${name} error=${read.error} />`;
  const mayQueue = Boolean(read.it.queue);
  const lead = mayQueue
    ? "A request that is changed goes to the back of the queue."
    : "Additions come first. Nothing is given up until they are ready.";
  return html`<${Page}
    title="${mayQueue ? "Change" : "Resize"} ${name}"
    list="compositions"
    lead=${lead}
  >
    <${Editor}
      key=${read.it.etag}
      first=${{ ...fromSpec(read.it.spec), mayQueue }}
      before=${read.it}
      onReload=${load}
    />
  <//>`;
}

/**
 * @param {Draft} draft
 * @returns {{ spec?: import("./draft.js").Entry, gap?: string }}
 */
function attempt(draft) {
  if (!draft.isByCount && draft.hosts.length === 0) return { gap: "choose at least one host" };
  const counts = [draft.isByCount && draft.hostCount, ...draft.devices.map((it) => it.count)];
  if (counts.includes("")) return { gap: "fill in each count" };
  // The director would take a bare number for seconds.
  if ([draft.lease, draft.mayQueue && draft.queueFor].some((it) => Number(it) > 0))
    return { gap: "give each length of time a unit, such as 8h or 7d" };
  try {
    return { spec: toSpec({ ...draft, name: draft.name.trim() || UNNAMED }) };
  } catch (error) {
    return { gap: /** @type {Error} */ (error).message };
  }
}

/** @param {{ first: Draft, before?: Api.Composition, onReload?: () => void }} props */
function Editor({ first, before, onReload }) {
  const [draft, setDraft, forget] = useUnsent(first);
  const isUntouched = JSON.stringify(draft) === JSON.stringify(first);
  const [work, setWork] = useState(/** @type {{ isBusy?: boolean, error?: Error }} */ ({}));
  const [fabric, setFabric] = useState(/** @type {string | undefined} */ (undefined));
  const { spec, gap } = attempt(draft);
  const queue = draft.mayQueue && (draft.queueFor?.trim() || true);
  const waiting = queue === true ? { queue } : { queue_for: queue };
  /** @type {(query: Query) => Promise<Api.Composition>} */
  const put = (query) =>
    send("PUT", ["compositions", spec?.name], {
      query: { ...query, ...waiting, tenant: tenant(), resize: !before && "false" },
      body: spec,
      etag: before?.etag,
    });
  const trial = useLive(
    () => put({ dry_run: true }).then(erasable),
    work.isBusy || !spec ? null : [spec, queue],
    TYPING_MS,
  );
  const plan = trial.data;

  const site = useSummary();
  const all = racks(site.data?.fabrics ?? []);
  const rack = rackOf(
    all,
    fabric ?? plan?.claims[0]?.fabric ?? before?.claims[0]?.fabric ?? place.value.query.fabric,
  );
  const contents = useRack(rack);

  /** @param {Partial<Draft>} changes */
  const change = (changes) => {
    setDraft({ ...draft, ...changes });
    setWork({});
  };
  const show = () => {
    forget();
    go(href(["compositions", spec?.name]));
  };
  /** @param {Event} event */
  async function submit(event) {
    event.preventDefault();
    if (!plan || trial.isStale) return;
    if (plan.erases.length > 0)
      return askToErase(plan, () => put({ allow_erase: true }).then(show));
    setWork({ isBusy: true });
    await put({}).then(show, (error) => setWork({ error }));
  }
  /** @param {Api.Device} device */
  const pick = ({ id, fabric: where }) => {
    setFabric(where);
    // The form's opening suggestion gives way to the first thing that is picked.
    const isSuggested = !before && JSON.stringify(draft.devices) === JSON.stringify([SUGGESTION]);
    change({ devices: togglePick(isSuggested ? [] : draft.devices, id) });
  };

  const error = work.error ?? trial.error;
  const isOvertaken = error instanceof Refusal && error.problem.code === "precondition_failed";
  let verdict = plan ? html`<${Plan} plan=${plan} before=${before} />` : html`<${Loading} />`;
  if (gap)
    verdict = html`<${Notice} tone="idle" title="Not complete yet"><p>${capital(gap)}.</p><//>`;
  else if (isOvertaken)
    verdict = html`<${Failure} error=${error}
      ><button type="button" onClick=${onReload}>Start again from how it is now</button><//
    >`;
  else if (error)
    verdict = html`<${Refused}
      error=${error}
      onTake=${(/** @type {Api.Spec} */ it) => change({ ...fromSpec(it), name: draft.name, lease: draft.lease })}
      mayQueue=${draft.mayQueue}
      onQueue=${canQueue(before) && (() => change({ mayQueue: true }))}
    />`;

  return whenLoaded(
    site,
    (summary) =>
      html`<form class="editor" onSubmit=${submit}>
          <div class="panel">
            ${
              !before &&
              html`<fieldset>
                <${Field}
                  label="Name"
                  required
                  pattern=".*\\S.*"
                  maxlength="128"
                  placeholder="train-42"
                  value=${draft.name}
                  onValue=${(/** @type {string} */ name) => change({ name })}
                />
              </fieldset>`
            }
            <${Fields}
              draft=${draft}
              change=${change}
              site=${summary}
              before=${before}
              hosts=${rack?.hosts.toSorted(byName) ?? []}
            />
          </div>
          <div class="stack preview">
            <${Panel} title="Plan" aside="A dry run">
              <div class="stack" aria-live="polite" aria-busy=${trial.isStale}>${verdict}</div>
              <div class="actions submit">
                ${!isUntouched && html`<button type="button" class="plain" onClick=${() => change({ mayQueue: undefined, queueFor: undefined, ...first })}>Start over</button>`}
                ${before && html`<a class="button" href=${href(["compositions", before.name])} onClick=${forget}>Cancel</a>`}
                <button class="primary" disabled=${!plan || trial.isStale}>
                  ${plan?.queue ? "Join the queue" : before && !before.queue ? "Resize" : "Compose"}
                </button>
              </div>
            <//>
            ${spec && html`<${Elsewhere} spec=${spec} isResize=${Boolean(before)} queue=${queue} />`}
          </div>
        </form>
        ${
          rack &&
          html`<${Panel}
            title="Pick free slots"
            isFlush
            aside=${html`<${RackChoice} all=${all} rack=${rack} onValue=${setFabric} />`}
          >
            ${whenLoaded(
              contents,
              (data) =>
                html`<${Picture}
                  contents=${data}
                  composition=${plan}
                  picked=${draft.devices.flatMap((entry) => entry.ids ?? [])}
                  onPick=${pick}
                />`,
            )}
          <//>`
        }`,
  );
}

/** @type {(plan: Api.Composition, resize: () => Promise<void>) => void} */
function askToErase({ name, erases }, resize) {
  ask({
    title: `Resize ${name}`,
    verb: "Erase and resize",
    name,
    loss: () => erasure(erases),
    run: () => resize().then(() => `${name} is being resized.`),
  });
}

/** @param {{ spec: import("./draft.js").Entry, isResize: boolean, queue?: boolean | string }} props */
function Elsewhere({ spec, isResize, queue }) {
  const [form, setForm] = useState("YAML");
  const other = tenant() !== session.value.user?.tenant && tenant();
  const text = form === "YAML" ? yaml(spec) : command(spec, { tenant: other, isResize, queue });
  const choice = html`<${Segments}
    label="Written as"
    options=${[
      ["YAML", "YAML"],
      ["command", "Command"],
    ]}
    value=${form}
    onValue=${setForm}
  />`;
  return html`<${Panel} title="The same request" aside=${choice}
    ><${Snippet} label="the ${form}" text=${text}
  /><//>`;
}
