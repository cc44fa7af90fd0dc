// Defining sources, changing their secrets, and deleting them.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { go, href, tenant } from "../lib/router.js";
import { ask } from "../ui/dialog.js";
import { Check, Choice, Field, textOf } from "../ui/form.js";
import { Notice } from "../ui/page.js";
import { Prose } from "../ui/text.js";

/** Each kind's name, an address, some options, and what its secret is. @type {Record<string, string[]>} */
const KINDS = {
  s3: ["S3", "https://s3.eu-west-1.amazonaws.com/bucket", "access_key=ID", "Secret key"],
  nfs: ["NFS", "nas.example.org:/corpus", "nconnect=8, pnfs"],
  nvmeof: [
    "NVMe over Fabrics",
    "192.0.2.7/nqn.2026-01.org.example:corpus",
    "namespace=1",
    "DH-HMAC-CHAP key",
  ],
  lustre: ["Lustre or EXAScaler", "192.0.2.7@o2ib:/scratch", "flock"],
  weka: ["WEKA", "weka-1,weka-2/default", "net=ib0", "Token"],
  "3fs": ["3FS", "192.0.2.7:8000/stage", "", "Token"],
};

/** @param {string} label */
const secretField = (label) =>
  html`<${Field}
    label=${label}
    name="secret"
    type="password"
    autocomplete="new-password"
    maxlength="8192"
    hint="It is never shown again."
  />`;

function SourceFields() {
  const [kind, setKind] = useState("s3");
  const [, address, options, secret] = KINDS[kind];
  const kinds = Object.entries(KINDS).map(([it, [label]]) => [it, label]);
  return html`<${Field} label="Name" name="name" maxlength="128" />
    <div class="fields">
      <${Choice} label="Kind" name="kind" options=${kinds} value=${kind} onValue=${setKind} />
      ${["nfs", "nvmeof"].includes(kind) && html`<${Choice} label="Transport" name="transport" options=${["tcp", "rdma"]} />`}
    </div>
    <${Field} label="Address" name="address" maxlength="1024" placeholder=${address} />
    ${options && html`<${Field} label="Options" name="options" maxlength="4096" placeholder=${options} />`}
    ${secret && secretField(secret)}
    <${Check} name="read_only">No composition may write to it<//>`;
}

/** @param {FormData} form */
function definition(form) {
  const options = (textOf(form, "options") ?? "").split(",").filter((it) => it.trim());
  const pair = (/** @type {string} */ option) => {
    const [name, ...value] = option.split("=");
    return [name.trim(), value.length ? value.join("=") : "true"];
  };
  const given = ["kind", "transport", "address", "secret"].map((key) => [key, textOf(form, key)]);
  return {
    ...Object.fromEntries(given),
    options: Object.fromEntries(options.map(pair)),
    read_only: form.has("read_only"),
  };
}

export function createSource() {
  /** @type {(form: FormData, query?: Query) => Promise<Api.Source>} */
  const request = (form, query) =>
    send("PUT", ["sources", textOf(form, "name") ?? ""], {
      query: { ...query, tenant: tenant() },
      body: definition(form),
      isNew: true,
    });
  ask({
    title: "New source",
    verb: "Create",
    fields: html`<${SourceFields} />`,
    preview: (form) =>
      textOf(form, "name") && textOf(form, "address") ? request(form, { dry_run: true }) : null,
    outcome: ({ staged, missing_clients: [first] }) =>
      html`<${Notice}
        tone=${first ? "warn" : "good"}
        title="Nothing is contacted until it is composed"
      >
        <p><${Prose} text=${staged ?? "its path to a GPU can be direct"} /></p>
        ${first && html`<p>Some hosts cannot use it: ${first.host} lacks ${first.lacks}.</p>`}
      <//>`,
    run: async (form) => {
      const { name } = await request(form);
      go(href(["sources", name]));
      return `The source ${name} is created.`;
    },
  });
}

/** @param {Api.Source} source */
export function rotateSecret({
  name,
  tenant,
  etag,
  kind,
  address,
  transport,
  options,
  read_only,
  labels,
}) {
  ask({
    title: `Give ${name} a new secret`,
    verb: "Replace",
    fields: html`${kind === "s3" && html`<${Field} label="Access key" name="access_key" defaultValue=${options.access_key} />`}
    ${secretField(KINDS[kind]?.[3] ?? "Secret")}`,
    run: async (form) => {
      const changes = {
        options: { ...options, access_key: textOf(form, "access_key") },
        secret: form.get("secret"),
      };
      const body = { kind, address, transport, read_only, labels, ...changes };
      await send("PUT", ["sources", name], { query: { tenant }, body, etag });
      return `${name} has its new secret.`;
    },
  });
}

/** @param {Api.Source} source */
export function deleteSource({ name, tenant, etag }) {
  ask({
    title: `Delete the source ${name}`,
    verb: "Delete",
    fields: html`<p>Its definition and secret are forgotten. Its data is untouched.</p>`,
    run: async () => {
      await send("DELETE", ["sources", name], { query: { tenant }, etag });
      go(href(["sources"]));
      return `The source ${name} is deleted.`;
    },
  });
}
