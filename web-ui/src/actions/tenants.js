// Creating a tenant, and changing what it may have.

import { useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { exact } from "../compose/draft.js";
import { send } from "../lib/api.js";
import { capital, kinds, noun } from "../lib/format.js";
import { go, href } from "../lib/router.js";
import { ask } from "../ui/dialog.js";
import { Choice, Field, periodOf, textOf } from "../ui/form.js";
import { Icon } from "../ui/icon.js";

const KINDS = kinds.map((kind) => [kind, kind === "memory" ? "Memory" : `${capital(noun(kind))}s`]);

/** @param {{ first: Api.Limit[] }} props */
function Limits({ first }) {
  const [rows, setRows] = useState(() =>
    first.map(({ kind, model, count, size }, key) => {
      const most = String(exact(size, [1024]) ?? count);
      return { key, kind: String(kind), model: model ?? "", most };
    }),
  );
  const adder = useRef(/** @type {HTMLElement | null} */ (null));
  // The dialog reads its form on input, which a row that comes or goes does not make.
  useLayoutEffect(
    () => void adder.current?.dispatchEvent(new Event("input", { bubbles: true })),
    [rows],
  );

  /** @type {(row: (typeof rows)[number], at: number) => Content} */
  const draw = (row, at) => {
    /** @param {"kind" | "model" | "most"} field */
    const bind = (field) => ({
      name: `${field}.${at}`,
      value: row[field],
      onValue: (/** @type {string} */ it) => setRows(rows.with(at, { ...row, [field]: it })),
    });
    const remove = () => {
      adder.current?.focus();
      setRows(rows.toSpliced(at, 1));
    };
    const isMemory = row.kind === "memory";
    return html`<div key=${row.key} class="entry" role="group" aria-label="limit ${at + 1}">
      <div class="fields">
        <${Choice} label="Of" options=${KINDS} ...${bind("kind")} />
        <${Field} label="Model" placeholder="Any" disabled=${isMemory} ...${bind("model")} />
        <${Field}
          label="At most"
          required
          placeholder=${isMemory ? "2TiB" : "8"}
          ...${bind("most")}
        />
      </div>
      <button
        type="button"
        class="plain"
        aria-label="Remove limit ${at + 1}"
        title="Remove"
        onClick=${remove}
      >
        <${Icon} name="close" />
      </button>
    </div>`;
  };
  const add = () =>
    setRows([...rows, { key: (rows.at(-1)?.key ?? 0) + 1, kind: "gpu", model: "", most: "" }]);
  return html`<fieldset class="group">
    <legend>Quota <small>${rows.length ? "all of these hold at once" : "no limit"}</small></legend>
    ${rows.map(draw)}
    <div class="adders">
      <button ref=${adder} type="button" class="small" aria-label="Add a limit" onClick=${add}>
        <${Icon} name="plus" />A limit
      </button>
    </div>
  </fieldset>`;
}

/** @param {FormData} form */
function settingsOf(form) {
  const quota = [];
  for (let at = 0; form.has(`kind.${at}`); at++) {
    const [kind, model, most] = ["kind", "model", "most"].map((it) => textOf(form, `${it}.${at}`));
    quota.push(kind === "memory" ? { kind, size: most } : { kind, model, count: most ?? "" });
  }
  /** @param {string} key */
  const names = (key) =>
    textOf(form, key)
      ?.split(/[\s,]+/)
      .filter(Boolean) ?? [];
  return {
    quota,
    hosts: names("hosts"),
    devices: names("devices"),
    max_lease: periodOf(form, "max_lease"),
    grace: periodOf(form, "grace"),
  };
}

/** @param {Api.Tenant} [tenant] Without one, it is made. */
export function editTenant(tenant) {
  const { quota = [], hosts = [], devices = [], max_lease, grace } = tenant?.settings ?? {};
  ask({
    title: tenant ? `Edit tenant ${tenant.name}` : "New tenant",
    verb: tenant ? "Save" : "Create",
    fields: html`${tenant ? html`<p>A lower limit takes nothing from what it holds now.</p>` : html`<${Field} label="Name" name="name" required pattern=".*\\S.*" maxlength="128" />`}
      <${Limits} first=${quota} />
      <${Field}
        label="Own hosts"
        name="hosts"
        maxlength=${null}
        defaultValue=${hosts.join(", ")}
        hint="With any, it uses only these, and no other tenant does."
      />
      <${Field}
        label="Reserved devices"
        name="devices"
        maxlength=${null}
        defaultValue=${devices.join(", ")}
        hint="By id, serial or UUID. They are lent to no other tenant."
      />
      <div class="fields pair">
        <${Field}
          label="Longest lease"
          name="max_lease"
          placeholder="No limit"
          defaultValue=${max_lease}
          hint="What asks for no lease gets this one."
        />
        <${Field}
          label="Grace"
          name="grace"
          placeholder="24h"
          defaultValue=${grace}
          hint="How long scratch outlives a lease."
        />
      </div>`,
    run: async (form) => {
      const name = tenant?.name ?? textOf(form, "name") ?? "";
      await send("PUT", ["tenants", name], {
        body: { ...tenant?.settings, ...settingsOf(form) },
        etag: tenant?.etag,
        isNew: !tenant,
      });
      if (!tenant) go(href(["tenants", name]));
      return `Tenant ${name} is ${tenant ? "saved" : "created"}.`;
    },
  });
}
