// What pages are built from, and what stands in for data that is loading, missing or refused.

import { useEffect, useId } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { Refusal } from "../lib/api.js";
import { capital } from "../lib/format.js";
import { href } from "../lib/router.js";
import { Icon } from "./icon.js";
import { Prose } from "./text.js";

/**
 * @param {object} props
 * @param {string} props.title
 * @param {string} [props.list] The list that it is one of.
 * @param {Content} [props.badge]
 * @param {Content} [props.lead]
 * @param {Content} [props.actions]
 * @param {Content} props.children
 */
export function Page({ title, list, badge, lead, actions, children }) {
  useEffect(() => void (document.title = `${title} · Laneyard`), [title]);
  return html`<header class="page-head">
      <div>
        ${list && html`<a class="crumb" href=${href([list])}>${capital(list)}</a>`}
        <div class="title">
          <h1>${title}</h1>
          ${badge}
        </div>
        ${lead && html`<p class="lead">${lead}</p>`}
      </div>
      <div class="actions">${actions}</div>
    </header>
    ${children}`;
}

/** @param {{ title: string, aside?: Content, isFlush?: boolean, children: Content }} props */
export function Panel({ title, aside, isFlush, children }) {
  const id = useId();
  return html`<section class="panel" aria-labelledby=${id}>
    <header>
      <h2 id=${id}>${title}</h2>
      ${aside && html`<div class="aside">${aside}</div>`}
    </header>
    <div class=${isFlush ? "flush" : "body"}>${children}</div>
  </section>`;
}

/**
 * Names and values, without those that have no value.
 * @param {{ of: Record<string, Content> }} props
 */
export function Facts({ of }) {
  const known = Object.entries(of).filter(([, it]) => it != null && it !== "" && it !== false);
  return html`<dl class="facts">
    ${known.map(
      ([name, value]) =>
        html`<div key=${name}>
          <dt>${name}</dt>
          <dd>${value}</dd>
        </div>`,
    )}
  </dl>`;
}

/** @param {{ tone: import("./state.js").Tone, title: string, children?: Content }} props */
export function Notice({ tone, title, children }) {
  return html`<div class="notice tone-${tone}" role=${tone === "bad" ? "alert" : "note"}>
    <${Icon} name=${tone} />
    <div><strong>${title}</strong>${children}</div>
  </div>`;
}

/** @param {{ error: Error, children?: Content }} props */
export function Failure({ error, children }) {
  const title = error instanceof Refusal ? error.problem.title : "That did not work";
  return html`<${Notice} tone="bad" title=${title}>
    <p><${Prose} text=${error.message} /></p>
    ${children}
  <//>`;
}

/** @param {{ icon: import("./icon.js").IconName, title: string, children?: Content }} props */
export function Empty({ icon, title, children }) {
  return html`<div class="empty">
    <${Icon} name=${icon} /><strong>${title}</strong>${children}
  </div>`;
}

export function NoFabrics() {
  return html`<${Empty} icon="fabrics" title="No fabric has reported yet">
    <p>Run <code>laneyard fabrics enrol NAME</code>, and start the agent with what that prints.</p>
  <//>`;
}

/**
 * In place of a page that its visitor could do nothing on.
 * @param {{ title: string, children: Content }} props
 */
export function Barred({ title, children }) {
  return html`<${Page} title=${title}>
    <${Empty} icon="tokens" title="Your role does not allow this"><p>${children}</p><//>
  <//>`;
}

export function Loading() {
  return html`<div class="loading" role="status" aria-label="Loading"><i /><i /><i /></div>`;
}

/**
 * @template T
 * @param {import("../lib/live.js").Live<T>} live
 * @param {(data: T) => Content} draw
 */
export function whenLoaded({ data, error }, draw) {
  if (error) return html`<${Failure} error=${error} />`;
  return data === undefined ? html`<${Loading} />` : draw(data);
}

/**
 * The page of one thing that has not loaded, or is not there.
 * @param {{ list: string, name: string, error?: Error }} props
 */
export function Awaited({ list, name, error }) {
  const isMissing = error instanceof Refusal && error.problem.status === 404;
  return html`<${Page} title=${name} list=${list}>
    ${
      isMissing
        ? html`<${Empty} icon="search" title="Not found">
            <p><${Prose} text=${error.message} /></p>
            <a class="button" href=${href([list])}>See all ${list}</a>
          <//>`
        : whenLoaded({ error, isStale: false }, () => null)
    }
  <//>`;
}
