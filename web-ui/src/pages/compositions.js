// The list of compositions, and one composition.

import { useRef } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { allowRestart, compositionActions, formerHosts, retry } from "../actions/compositions.js";
import { renew } from "../actions/time.js";
import { yaml } from "../compose/request.js";
import { Refusal, get } from "../lib/api.js";
import { distinct, holdings, moment, number, remaining, wants } from "../lib/format.js";
import { useGet, useLive, useSummary } from "../lib/live.js";
import { href, tenant } from "../lib/router.js";
import { isAtLeast, mayChange, mayEnd } from "../lib/session.js";
import { Narrowest, Picture, useRack } from "../map/picture.js";
import { rackOf, racks } from "../map/rack.js";
import { CREATED, LABELS, STATE, nameColumn } from "../ui/columns.js";
import { button } from "../ui/dialog.js";
import { findingsPanel } from "../ui/findings.js";
import { Icon } from "../ui/icon.js";
import { ListPage } from "../ui/list.js";
import { Awaited, Empty, Notice, Page, Panel, whenLoaded } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Prose, Snippet, ago, deadline, due, isNear, links, tags } from "../ui/text.js";
import { Claims, Memory, Mounts, Paths, findingsOf } from "./claims.js";
import { copiesPanel } from "./copies.js";
import { Activity } from "./activity.js";

/** @param {Api.Composition} it */
const leaseEnd = (it) => (it.state === "decomposing" ? null : it.expires_at);

/** @type {import("../ui/table.js").Column<Api.Composition>[]} */
const COLUMNS = [
  nameColumn("compositions"),
  {
    ...STATE,
    cell: (it) =>
      html`<${State} state=${it.state}
        >${it.state}${it.queue && `, number ${it.queue.position}`}<//
      >`,
  },
  { title: "Hosts", text: (it) => it.hosts.join(" "), cell: (it) => links("hosts", it.hosts, 2) },
  { title: "Has", text: (it) => holdings(it.claims), style: "prose" },
  { title: "Lease ends", text: leaseEnd, cell: (it) => deadline(leaseEnd(it)), isOptional: true },
  LABELS,
  CREATED,
  { title: "By", text: (it) => it.created_by },
  { title: "Last error", text: (it) => it.last_error?.detail, style: "prose", isOptional: true },
  { title: "Devices", text: (it) => it.claims.map((claim) => claim.device).join(" "), cell: null },
];

export function Compositions() {
  const filters = [
    {
      key: "state",
      options: ["queued", "composing", "ready", "degraded", "decomposing", "failed"],
    },
    { key: "host" },
    { key: "label", example: "key=value" },
  ];
  const ifEmpty = html`<p>A composition gives hosts GPUs, drives and memory from the pool.</p>
    ${mayChange(tenant()) && html`<a class="button primary" href=${href(["compose"])}>Compose the first</a>`}`;
  return html`<${ListPage}
    list="compositions"
    scope=${{ tenant: tenant(), paths: "false" }}
    filters=${filters}
    columns=${COLUMNS}
    id=${(/** @type {Api.Composition} */ it) => it.id}
    lead="What hosts have been given."
    ifEmpty=${ifEmpty}
  />`;
}

/** @param {{ name: string }} props */
export function Composition({ name }) {
  /** @type {import("../lib/live.js").Live<Api.Composition>} */
  const { data: it, error } = useGet(["compositions", name], { tenant: tenant() });
  const last = useRef(it);
  last.current = it ?? last.current;
  if (!it && last.current && error instanceof Refusal && error.problem.status === 404) {
    return html`<${Page} title=${name} list="compositions">
      ${
        last.current.queue
          ? html`<${Empty} icon="good" title="It has left the queue" />`
          : html`<${Empty} icon="good" title="It is decomposed"
              ><p>Its hosts no longer have anything of it.</p><//
            >`
      }
      <${Activity} about=${{ composition: name, tenant: tenant() }} />
    <//>`;
  }
  if (!it) return html`<${Awaited} list="compositions" name=${name} error=${error} />`;

  const ready = it.claims.filter((claim) => claim.phase === "ready" && !claim.waiting_for).length;
  const count =
    it.state === "decomposing"
      ? `${number(it.claims.length)} left`
      : `${number(ready)} of ${number(it.claims.length)} ready`;
  const [hosts, end] = [[...it.hosts, ...formerHosts(it)], leaseEnd(it)];
  const what = hosts.length
    ? html`${holdings(it.claims) || "Nothing"} on ${links("hosts", hosts, 5)}. Composed`
    : `${wants(it.spec)}. Asked for`;
  const lead = html`${what} ${ago(it.created_at)} by ${it.created_by}. ${tags(it.spec.labels)}`;
  const badge = html`<span role="status"><${State} state=${it.state} /></span>
    ${end && !isNear(end) && html`<span class="state tone-idle"><${Icon} name="history" /><span>lease ends ${due(end)}</span></span>`}`;
  return html`<${Page}
    title=${it.name}
    list="compositions"
    badge=${badge}
    lead=${lead}
    actions=${compositionActions(it)}
  >
    ${it.queue && html`<${Waiting} queue=${it.queue} />`}
    ${end && isNear(end) && html`<${Ending} composition=${it} end=${end} />`}
    <${Troubles} composition=${it} />
    ${it.claims.length > 0 && html`<${Panel} title="Claims" aside=${count} isFlush><${Claims} composition=${it} /><//>`}
    ${it.mounts.length > 0 && html`<${Panel} title="Mounts" isFlush><${Mounts} composition=${it} /><//>`}
    ${copiesPanel(it)}
    ${Boolean(it.memory?.length) && html`<${Panel} title="Memory" isFlush><${Memory} composition=${it} /><//>`}
    ${findingsPanel(findingsOf(it))}
    ${it.paths.length > 0 && html`<${Panel} title="Paths from its GPUs"><${Paths} composition=${it} /><//>`}
    ${it.claims.length > 0 && html`<${InTheRack} composition=${it} />`}
    <div class="columns">
      <${Activity} about=${{ composition: it.name, tenant: it.tenant }} />
      <${Panel} title="Request" aside="Revision ${it.revision}"
        ><${Snippet} label="the YAML" text=${yaml(it.spec)}
      /><//>
    </div>
  <//>`;
}

/** @param {{ queue: Api.Queued }} props */
function Waiting({ queue: { position, waiting_for, expires_at } }) {
  return html`<${Notice} tone="paused" title="It is number ${position} in the queue">
    <p><${Prose} text=${waiting_for.detail} /></p>
    <p>
      It composes as soon as it fits, or gives up ${due(expires_at)}.
      <a href=${href(["queue"])}>See the queue</a>
    </p>
  <//>`;
}

/** @param {{ composition: Api.Composition, end: string }} props */
function Ending({ composition, end }) {
  return html`<${Notice} tone="warn" title="Its lease ends ${remaining(end)}">
    <p>
      From ${moment(end)}, its devices go back to the pool as their users let go. Scratch is kept as
      a volume for the tenant's grace period, and pooled memory is erased.
    </p>
    ${mayEnd(composition) && button("Renew the lease…", () => renew(composition))}
  <//>`;
}

/** @param {{ composition: Api.Composition }} props */
function Troubles({ composition }) {
  const { last_error: problem, state, claims, erases } = composition;
  const cold = distinct(claims.filter((it) => it.needs_power_off).map((it) => it.host));
  const title = state === "failed" ? "It did not come up" : "Its last change was rolled back";
  return html`${
    problem &&
    html`<${Notice} tone="bad" title=${title}>
      <p><${Prose} text=${problem.detail} /></p>
      ${state === "failed" && mayChange(composition.tenant) && button("Try again", () => retry(composition))}
    <//>`
  }
  ${cold.length > 0 && html`<${PowerOff} composition=${composition} names=${cold} />`}
  ${erases.length > 0 && html`<${Notice} tone="warn" title="Being erased as they leave"><p>${links("devices", erases, 20)}</p><//>`}`;
}

/** @param {{ composition: Api.Composition, names: string[] }} props */
function PowerOff({ composition, names }) {
  /** @type {import("../lib/live.js").Live<Api.Host[]>} */
  const { data = [] } = useLive(() => Promise.all(names.map((it) => get(["hosts", it]))), names);
  const switchable = data.filter((host) => host.has_bmc).map((host) => host.name);
  const mayRestart =
    composition.state === "decomposing" ? mayEnd(composition) : mayChange(composition.tenant);
  return html`<${Notice} tone="warn" title="A host must be off for this change">
    <p>
      Shut down ${links("hosts", names, 8)}. Then
      ${!isAtLeast("operator") && "have an operator "}choose <b>It is off</b> on the host's page,
      and start it again once that page no longer says to keep it off.
    </p>
    ${switchable.length > 0 && mayRestart && button("Or allow a restart…", () => allowRestart(composition, switchable))}
  <//>`;
}

/** @param {{ composition: Api.Composition }} props */
function InTheRack({ composition }) {
  const summary = useSummary();
  const contents = useRack(
    rackOf(racks(summary.data?.fabrics ?? []), composition.claims[0].fabric),
  );
  const aside = html`<a href=${href(["map"], { composition: composition.name })}>Open the map</a>`;
  return html`<${Panel} title="In the rack" aside=${aside} isFlush>
    ${whenLoaded(
      summary.error ? { error: summary.error, isStale: false } : contents,
      (data) =>
        html` <div class="chosen"><${Narrowest} composition=${composition} /></div>
          <${Picture} contents=${data} composition=${composition} />`,
    )}
  <//>`;
}
