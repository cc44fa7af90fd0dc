// Creating and deleting volumes and regions.

import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { capacity, memory } from "../lib/format.js";
import { go, href, tenant } from "../lib/router.js";
import { ask } from "../ui/dialog.js";
import { Choice, Field } from "../ui/form.js";
import { Notice } from "../ui/page.js";

/**
 * @template P
 * @param {"volume" | "region"} noun
 * @param {object} how
 * @param {string} how.title
 * @param {Content} how.fields Named after the keys of its spec.
 * @param {(spec: Record<string, string>) => unknown} [how.complete]
 * @param {(plan: P) => string} how.describe
 */
function create(noun, { title, fields, complete = (spec) => spec, describe }) {
  /** @param {FormData} form */
  const read = (form) =>
    Object.fromEntries(
      [...form].map(([key, it]) => [key, String(it).trim()]).filter(([, it]) => it),
    );
  /** @type {(form: FormData, query?: Query) => Promise<P>} */
  const request = (form, query) => {
    const { name, ...spec } = read(form);
    return send("PUT", [`${noun}s`, name], {
      query: { ...query, tenant: tenant() },
      body: complete(spec),
      isNew: true,
    });
  };
  ask({
    title,
    verb: "Create",
    fields: html`<${Field} label="Name" name="name" maxlength="128" />
      <div class="fields">${fields}</div>`,
    preview: (form) => (read(form).name ? request(form, { dry_run: true }) : null),
    outcome: (plan) => html`<${Notice} tone="good" title="It fits"><p>${describe(plan)}.</p><//>`,
    run: async (form) => {
      await request(form);
      go(href([`${noun}s`, read(form).name]));
      return `The ${noun} ${read(form).name} is created.`;
    },
  });
}

/** @param {string} [drive] One to import, with its data. */
export function createVolume(drive) {
  const chosen = html`<${Field}
      label="Drives"
      name="drives"
      type="number"
      min="1"
      defaultValue="1"
    />
    <${Field} label="At least" name="size" placeholder="10TB" />
    <${Choice} label="Redundancy" name="redundancy" options=${["none", "mirror"]} />
    <${Choice} label="File system" name="filesystem" options=${["xfs", "ext4"]} />`;
  const imported = html`<${Field}
    label="Drives"
    name="ids"
    defaultValue=${drive}
    hint="Every drive of its array. Their data is kept."
  />`;
  create("volume", {
    title: drive ? `Import ${drive} as a volume` : "New volume",
    fields: drive ? imported : chosen,
    complete: (spec) =>
      drive ? { import: true, ids: spec.ids?.split(/[\s,]+/).filter(Boolean) } : spec,
    describe: (/** @type {Api.Volume} */ { size_bytes, drives }) =>
      `${size_bytes ? capacity(size_bytes) : "What is"} on ${drives.join(", ")}`,
  });
}

export function createRegion() {
  create("region", {
    title: "New region",
    fields: html`<${Field} label="Size" name="size" defaultValue="256GiB" />
      <${Choice}
        label="Interleave"
        name="interleave"
        options=${[["", "As few devices as will do"], "2", "4", "8", "16"]}
      />`,
    describe: (/** @type {Api.Region} */ { size_bytes, pieces }) =>
      `${memory(size_bytes)} on ${pieces.map((it) => it.device).join(", ")}`,
  });
}

/**
 * @param {"volume" | "region"} noun
 * @param {Api.Volume | Api.Region} it
 * @param {string} loss
 */
function remove(noun, { name, tenant, etag }, loss) {
  /** @param {Query} [query] */
  const request = (query) =>
    send("DELETE", [`${noun}s`, name], { query: { ...query, tenant }, etag });
  ask({
    title: `Delete the ${noun} ${name}`,
    verb: "Delete",
    name,
    preview: () => request({ dry_run: true }),
    loss: () => html`<p>${loss}</p>`,
    run: async () => {
      await request();
      go(href([`${noun}s`]));
      return `The ${noun} ${name} is deleted.`;
    },
  });
}

/** @param {Api.Volume} volume */
export function deleteVolume(volume) {
  remove(
    "volume",
    volume,
    `Everything on ${[...volume.drives, ...volume.other_drives].join(", ")} will be erased.`,
  );
}

/** @param {Api.Region} region */
export function deleteRegion(region) {
  remove("region", region, `All ${memory(region.size_bytes)} of its contents will be erased.`);
}
