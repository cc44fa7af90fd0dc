// What can be done to a composition, beside resizing it. Each request carries the ETag of what the
// user was shown, so that none lands on a composition that someone else has changed meanwhile.

import { html } from "../lib/html.js";
import { gather, send } from "../lib/api.js";
import { distinct, holdings } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { href } from "../lib/router.js";
import { hasRight, mayChange, mayEnd, mayErase } from "../lib/session.js";
import { ask, button, erasure } from "../ui/dialog.js";
import { Check, Choice } from "../ui/form.js";
import { whenLoaded } from "../ui/page.js";
import { leaveQueue, renew } from "./time.js";

/**
 * @param {Api.Composition} composition
 * @param {string} method
 * @param {string[]} route
 * @param {{ query?: Query, body?: unknown }} [options]
 * @returns {Promise<Api.Composition>}
 */
function request({ name, tenant, etag }, method, route, { query, body } = {}) {
  return send(method, ["compositions", name, ...route], {
    query: { ...query, tenant },
    body,
    etag,
  });
}

/** @param {Api.Composition} composition */
function loose({ hosts, claims, mounts }) {
  const mounted = mounts.flatMap((mount) => mount.drives);
  const own = claims.filter(
    (it) => it.kind !== "memory" && !it.leaving && !mounted.includes(it.device),
  );
  return hosts.length === 1 ? own : [];
}

/**
 * Those that it has been told to leave, but is still on.
 * @param {Api.Composition} composition
 */
export function formerHosts({ hosts, claims, mounts }) {
  return distinct([...claims, ...mounts].map((it) => it.host)).filter((it) => !hosts.includes(it));
}

/** @param {Api.Composition} it */
export function compositionActions(it) {
  if (!mayChange(it.tenant)) return null;
  const mayRelease = mayEnd(it);
  const force =
    mayRelease && hasRight("force") && button("Force…", () => decompose(it, true), "danger");
  if (it.state === "decomposing") return force;
  const resize = href(["compositions", it.name, "resize"]);
  if (it.queue) {
    return [
      html`<a class="button" href=${resize}>Change the request</a>`,
      button("Leave the queue…", () => leaveQueue(it), "danger"),
    ];
  }
  const hasLoose = loose(it).length > 0;
  return [
    it.expires_at && mayRelease && button("Renew…", () => renew(it)),
    html`<a class="button" href=${resize}>Resize</a>`,
    hasLoose && button("Move devices…", () => move(it)),
    hasLoose && button("Remove devices…", () => remove(it)),
    it.mounts.length > 0 && button("Verify…", () => verify(it)),
    formerHosts(it).length > 0 && force,
    mayRelease && button("Decompose…", () => decompose(it, false), "danger"),
  ];
}

/**
 * A dry run needs no leave to erase, so it passes where the change itself would not.
 * @param {Api.Composition} plan
 */
export function erasable(plan) {
  if (plan.erases.length === 0 || mayErase(plan.tenant)) return plan;
  const what = `this would erase ${plan.erases.join(", ")}`;
  throw new Error(`${what}, and erasing what another tenant holds needs the right \`erase\``);
}

/** @param {Api.Composition} it */
function deviceChecks(it) {
  return html`<fieldset class="checks">
    <legend>Devices</legend>
    ${loose(it).map(({ device, model }) => html`<${Check} name="id" value=${device}>${device} <span class="muted">${model}</span><//>`)}
  </fieldset>`;
}

/** @param {{ from: Api.Composition }} props */
function Destination({ from: { tenant, name } }) {
  /** @type {import("../lib/live.js").Live<Api.Page<Api.Composition>>} */
  const all = useLive(() => gather("compositions", { tenant, paths: "false" }, 1000), tenant);
  return whenLoaded(all, ({ items }) => {
    const others = items.filter(
      (it) => it.name !== name && it.hosts.length === 1 && it.state !== "decomposing",
    );
    const options = [
      ["", "Choose one"],
      ...others.map((it) => [it.name, `${it.name}, on ${it.hosts[0]}`]),
    ];
    return others.length
      ? html`<${Choice} label="To" name="to" options=${options} />`
      : html`<p>
          There is no other composition with a single host. Compose one first; it may be empty.
        </p>`;
  });
}

/** @param {Api.Composition} it */
function move(it) {
  /** @type {(form: FormData, query?: Query) => Promise<Api.Composition>} */
  const post = (form, query) =>
    request({ ...it, name: String(form.get("to")), etag: "" }, "POST", ["move"], {
      query,
      body: { ids: form.getAll("id") },
    });
  ask({
    title: `Move devices from ${it.name}`,
    verb: "Move",
    fields: html`<p>They keep their data, and are never free on the way.</p>
      ${deviceChecks(it)}<${Destination} from=${it} />`,
    preview: (form) => (form.has("id") && form.get("to") ? post(form, { dry_run: true }) : null),
    run: (form) =>
      post(form).then(({ name }) => `${form.getAll("id").join(", ")} now on the way to ${name}.`),
  });
}

/** @param {Api.Composition} it */
function remove(it) {
  /** @type {(form: FormData, query: Query) => Promise<Api.Composition>} */
  const post = (form, query) =>
    request(it, "POST", ["remove"], { query, body: { ids: form.getAll("id") } });
  ask({
    title: `Remove devices from ${it.name}`,
    verb: "Remove",
    name: it.name,
    fields: html`<p>They go back to the pool once their users have let go.</p>
      ${deviceChecks(it)}`,
    preview: (form) => (form.has("id") ? post(form, { dry_run: true }).then(erasable) : null),
    loss: (plan) => erasure(plan.erases),
    run: (form, plan) =>
      post(form, { allow_erase: plan.erases.length > 0 }).then(() => "They are leaving."),
  });
}

/** @param {Api.Composition} it */
function verify(it) {
  ask({
    title: `Verify ${it.name}`,
    verb: "Verify",
    fields: html`<p>
      Each host writes a scratch file on each mount, and reads it into each GPU with the fallback
      forbidden. That loads the drives for a while.
    </p>`,
    run: () =>
      request(it, "POST", ["verify"]).then(
        () => "Measuring has begun. The results will appear on the paths.",
      ),
  });
}

/** @type {(it: Api.Composition, mustForce: boolean) => void} */
function decompose(it, mustForce) {
  /** @type {(form: FormData, query?: Query) => Promise<Api.Composition | null>} */
  const release = (form, query) => {
    const route = form.get("host") ? ["hosts", String(form.get("host"))] : [];
    return request(it, "DELETE", route, {
      query: { ...query, force: mustForce || form.has("force") },
    });
  };
  /** @param {string} host */
  const only = (host) => [host, `Only ${host}`];
  // What is forced is only what is leaving already.
  const isPartial = mustForce && it.state !== "decomposing";
  const all = distinct([...it.hosts, ...formerHosts(it)]);
  const hosts = isPartial
    ? formerHosts(it).map(only)
    : [["", "All of its hosts"], ...all.map(only)];
  ask({
    title: mustForce ? `Force the release of ${it.name}` : `Decompose ${it.name}`,
    verb: mustForce ? "Force" : "Decompose",
    name: it.name,
    fields: html`${all.length > 1 && html`<${Choice} label="Release" name="host" options=${hosts} />`}
    ${hasRight("force") && !mustForce && html`<${Check} name="force">Force it: take even what is in use, or on a silent host<//>`}`,
    // One with nothing to wait for goes at once, so its dry run has no body.
    preview: async (form) => (await release(form, { dry_run: true })) ?? { ...it, erases: [] },
    loss: ({ erases }, form) => {
      /** @param {{ host: string }} thing */
      const isLeaving = ({ host }) => !form.get("host") || host === form.get("host");
      const mounts = it.mounts.filter(isLeaving);
      if (!it.claims.some(isLeaving) && mounts.length === 0) return null;
      const scratch = distinct(
        mounts.filter((mount) => !mount.volume && !mount.source).map((mount) => mount.mount),
      );
      const kept = distinct(
        [
          ...mounts.map((mount) => mount.volume),
          ...it.claims.filter(isLeaving).map((claim) => claim.region),
        ].filter(Boolean),
      );
      return html`<p>${holdings(it.claims.filter(isLeaving)) || "Nothing"} will be taken back.</p>
        ${scratch.length > 0 && html`<p>The files in ${scratch.join(", ")} will be lost.</p>`}
        ${mounts.some((mount) => mount.checkpoints) && html`<p>Finished checkpoints are sent first, or else kept in a volume.</p>`}
        ${erasure(erases)}
        ${kept.length > 0 && html`<p>The data in ${kept.join(", ")} is kept.</p>`}
        ${(mustForce || form.has("force")) && html`<p><b>A host that is using a device may crash, and lose unwritten data.</b></p>`}`;
    },
    run: (form) => release(form).then(() => `${form.get("host") || it.name} is being released.`),
  });
}

/** @param {Api.Composition} it */
export function retry(it) {
  /** @type {(form: FormData, query?: Query) => Promise<Api.Composition>} */
  const put = (form, query) =>
    request(it, "PUT", [], { query: { ...query, queue: form.has("queue") }, body: it.spec });
  ask({
    title: `Try ${it.name} again`,
    verb: "Try again",
    fields: html`<${Check} name="queue">Wait in the queue if it does not fit now<//>`,
    preview: (form) => put(form, { dry_run: true }),
    outcome: ({ queue, claims }) =>
      queue
        ? html`<p>It would be number ${queue.position} in the queue.</p>`
        : html`<p>It would get ${claims.map((claim) => claim.device).join(", ") || "nothing"}.</p>`,
    run: (form) =>
      put(form).then(({ queue }) => `${it.name} is ${queue ? "queued" : "being composed"}.`),
  });
}

/** @type {(it: Api.Composition, hosts: string[]) => void} */
export function allowRestart(it, hosts) {
  const query = { allow_restart: true };
  ask({
    title: `Allow a restart for ${it.name}`,
    verb: "Allow it",
    name: it.name,
    loss: () => html`<p>Every job on ${hosts.join(", ")} will be ended.</p>`,
    run: async () => {
      await (it.state === "decomposing"
        ? request(it, "DELETE", [], { query })
        : request(it, "PUT", [], { query, body: it.spec }));
      return `${hosts.join(", ")} will be restarted.`;
    },
  });
}
