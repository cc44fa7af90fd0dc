// The fields of one storage entry.

import { html } from "../lib/html.js";
import { Check, Choice, Field } from "../ui/form.js";

/** @typedef {import("./draft.js").Entry} Entry */
/** @typedef {(changes: Entry) => void} Change */

const GDS = [
  ["prefer", "Prefer"],
  ["require", "Require"],
  ["off", "Off"],
];

/** @type {(entry: Entry, set: Change) => Content} */
export function readOnly(entry, set) {
  return html`<${Check}
    checked=${Boolean(entry.read_only)}
    onChange=${() => set({ read_only: !entry.read_only })}
    >Read-only<//
  >`;
}

/**
 * The location of `stage_in` or `checkpoints`, and its one flag. Its other keys are kept.
 * @param {Entry | undefined} copy
 * @param {(copy: Entry | undefined) => void} set
 * @param {{ label: string, example: string, key: string, flag: string, offer: string }} how
 */
function copyFields(copy, set, { label, example, key, flag, offer }) {
  return html`<${Field}
      label=${label}
      placeholder=${example}
      maxlength="700"
      value=${copy?.[key] ?? ""}
      onValue=${(/** @type {string} */ it) => set(it ? { ...copy, [key]: it } : undefined)}
    />
    ${
      copy &&
      html`<${Check}
        checked=${Boolean(copy[flag])}
        onChange=${() => set({ ...copy, [flag]: !copy[flag] || undefined })}
        >${offer}<//
      >`
    }`;
}

/** @type {(entry: Entry, set: Change, store: string) => Content} */
function copies({ stage_in, checkpoints }, set, store) {
  const staging = {
    label: "Stage in from",
    example: `${store}/FOLDER`,
    key: "from",
    flag: "shard",
    offer: "Shard over hosts",
  };
  const sending = {
    ...staging,
    label: "Checkpoints to",
    key: "to",
    flag: "restore",
    offer: "Restore the newest",
  };
  /** @param {string} folder */
  const setFolder = (folder) =>
    set({ checkpoints: { ...checkpoints, folder: folder || undefined } });
  return html`${copyFields(stage_in, (it) => set({ stage_in: it }), staging)}
  ${copyFields(checkpoints, (it) => set({ checkpoints: it }), sending)}
  ${checkpoints && html`<${Field} label="Their folder" placeholder="Its top" value=${checkpoints.folder ?? ""} onValue=${setFolder} />`}`;
}

/** @type {(entry: Entry, bind: import("./form.js").Bind, set: Change, known: Record<string, string[]>) => Content} */
export function storageFields(entry, bind, set, { volumes, sources, stores }) {
  const named = ["volume", "source"].find((key) => key in entry);
  return html`<${Field} label="Mount at" ...${bind("mount")} />
    ${named === "volume" && html`<${Choice} label="Volume" options=${volumes} ...${bind("volume")} />`}
    ${named === "source" && html`<${Choice} label="Source" options=${sources} ...${bind("source")} />`}
    ${
      !named &&
      html`<${Field} label="Drives" type="number" min="1" ...${bind("drives")} />
        <${Field} label="At least" placeholder="10TB" ...${bind("size")} />`
    }
    <${Choice} label="GPUDirect" options=${GDS} ...${bind("gds", "prefer")} />
    ${named && readOnly(entry, set)}
    ${named !== "source" && stores.length > 0 && copies(entry, set, stores[0])}`;
}
