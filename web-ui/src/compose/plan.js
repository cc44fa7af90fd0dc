// What a request would come to: a dry run's placement, or its refusal with the nearest fit.

import { html } from "../lib/html.js";
import { Refusal } from "../lib/api.js";
import { distinct, holdings, memory, moment, period, wants } from "../lib/format.js";
import { Narrowest } from "../map/picture.js";
import { findingsOf } from "../pages/claims.js";
import { button } from "../ui/dialog.js";
import { Findings } from "../ui/findings.js";
import { Facts, Failure, Notice } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Prose } from "../ui/text.js";

const HOSTS_SHOWN = 6;

/** @type {Record<string, string>} */
const TARGETS = { nic: "NICs", gpu: "other GPUs" };

/** @param {Api.Claim[]} claims */
function names(claims) {
  return claims
    .map((it) => (it.size_bytes ? `${memory(it.size_bytes)} of ${it.device}` : it.device))
    .join(", ");
}

/** @param {{ plan: Api.Composition, before?: Api.Composition }} props */
export function Plan({ plan, before }) {
  if (plan.queue) {
    return html`<${Notice}
        tone="paused"
        title="It would be number ${plan.queue.position} in the queue"
      >
        <p><${Prose} text=${plan.queue.waiting_for.detail} /></p>
      <//>
      <${Facts}
        of=${{ "Asks for": wants(plan.spec), "Gives up at": moment(plan.queue.expires_at).slice(0, -3) }}
      />`;
  }
  const lease = plan.spec.lease !== before?.spec.lease && plan.spec.lease;
  const staying = plan.claims.filter((claim) => !claim.leaving);
  const placement = plan.hosts.slice(0, HOSTS_SHOWN).map((host) => {
    const here = Map.groupBy(
      staying.filter((claim) => claim.host === host),
      (claim) => claim.chassis,
    );
    const lines = [...here].map(
      ([chassis, all]) => html`<div>${names(all)} <span class="muted">in ${chassis}</span></div>`,
    );
    return [host, lines.length ? lines : "nothing"];
  });
  /** @param {Api.Claim} claim */
  const isNew = ({ device, host, offset_bytes }) =>
    !before?.claims.some(
      (it) => it.device === device && it.host === host && it.offset_bytes === offset_bytes,
    );
  const verdicts = [...Map.groupBy(plan.paths, (path) => TARGETS[path.kind] ?? path.to)].map(
    ([to, paths]) => {
      const counts = [...Map.groupBy(paths, (path) => path.verdict)];
      return [
        `To ${to}`,
        html`<span class="key"
          >${counts.map(([it, all]) => html`<${State} state=${it}>${all.length} ${it}<//>`)}</span
        >`,
      ];
    },
  );
  const findings = [...findingsOf(plan), ...plan.paths.flatMap((path) => path.findings)];
  const notes = distinct((plan.memory ?? []).flatMap((it) => it.rounding ?? []));
  const reasons = (plan.reasons ?? []).slice(0, 2 * HOSTS_SHOWN);
  const more = plan.hosts.length - HOSTS_SHOWN;

  return html`<${Notice} tone="good" title="It fits"
      ><p>${holdings(staying) || "Nothing"} in all${lease && `, for ${period(lease)}`}.</p><//
    >
    ${plan.erases.length > 0 && html`<${Notice} tone="warn" title="This would erase data"><p>Everything on ${plan.erases.join(", ")}.</p><//>`}
    ${
      plan.claims.some((claim) => claim.needs_power_off) &&
      html`<${Notice} tone="warn" title="A host would have to be switched off"
        ><p>It cannot change while it runs.</p><//
      >`
    }
    ${before && html`<${Facts} of=${{ Adds: names(staying.filter(isNew)), "Gives up": names(plan.claims.filter((it) => it.leaving)) }} />`}
    <h3>Placement</h3>
    <${Facts} of=${Object.fromEntries(placement)} />
    ${more > 0 && html`<p class="muted">And ${more} more.</p>`}
    ${[...reasons, ...notes].map((it) => html`<p class="muted"><${Prose} text=${it} /></p>`)}
    ${
      verdicts.length > 0 &&
      html`<h3>Paths from its GPUs, as predicted</h3>
        <${Facts} of=${Object.fromEntries(verdicts)} />`
    }
    <${Narrowest} composition=${plan} />
    ${findings.length > 0 && html`<${Findings} of=${findings} />`}`;
}

/**
 * @param {object} props
 * @param {Error} props.error
 * @param {(spec: Api.Spec) => void} props.onTake
 * @param {boolean} [props.mayQueue] Whether it was refused although it could have waited.
 * @param {(() => void) | false} props.onQueue
 */
export function Refused({ error, onTake, mayQueue, onQueue }) {
  const { nearest, code, obstacle } =
    error instanceof Refusal ? error.problem : /** @type {Partial<Api.Problem>} */ ({});
  // A lease that is too long is over the quota too, but has no obstacle that could go away.
  const isForRoom = code === "insufficient_capacity" || (code === "quota_exceeded" && obstacle);
  const offers = [
    nearest && button("Use the nearest fit", () => onTake(nearest)),
    isForRoom && !mayQueue && onQueue && button("Wait in the queue", onQueue),
  ].filter(Boolean);
  return html`<${Failure} error=${error}>
    ${isForRoom && mayQueue && html`<p>Waiting in the queue would not help.</p>`}
    ${offers.length > 0 && html`<div class="actions">${offers}</div>`}
  <//>`;
}
