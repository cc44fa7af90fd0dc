// Saving a table's rows as CSV.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { csv } from "../lib/csv.js";
import { number } from "../lib/format.js";
import { Icon } from "./icon.js";
import { toast } from "./toast.js";

export const EXPORT_ROWS = 100_000;

/**
 * @template T
 * @param {object} props
 * @param {string} props.name The file's, without its ending.
 * @param {() => Promise<{ items: T[], next?: string | null }>} props.load
 * @param {import("./table.js").Column<T>[]} props.columns
 * @param {"small"} [props.style]
 */
export function Export({ name, load, columns, style }) {
  const [isBusy, setBusy] = useState(false);
  async function save() {
    setBusy(true);
    try {
      const { items, next } = await load();
      const kept = columns.filter((column) => column.text);
      const rows = items.map((item) => kept.map((column) => column.text?.(item) ?? ""));
      const file = new Blob([csv([kept.map((it) => it.title), ...rows])], { type: "text/csv" });
      const address = URL.createObjectURL(file);
      Object.assign(document.createElement("a"), {
        href: address,
        download: `${name}.csv`,
      }).click();
      setTimeout(() => URL.revokeObjectURL(address), 60_000);
      if (next) toast(`The export stops at its limit of ${number(EXPORT_ROWS)} rows.`, "warn");
    } catch (error) {
      toast(`Nothing was exported: ${/** @type {Error} */ (error).message}.`, "warn");
    }
    setBusy(false);
  }
  return html`<button class=${style} disabled=${isBusy} onClick=${save}>
    <${Icon} name=${isBusy ? "busy" : "download"} />Export CSV
  </button>`;
}
