// How many GPUs a storage layout can feed, and what a target needs.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { get } from "../lib/api.js";
import { capital, number, rate } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { Field } from "../ui/form.js";
import { Notice, Page, Panel, whenLoaded } from "../ui/page.js";
import { Table } from "../ui/table.js";
import { Prose } from "../ui/text.js";

const TYPING_MS = 250;
/** Each key, with its label and what it is if it is left empty. */
const FIELDS = [
  ["target", "Target", "None"],
  ["per_gpu", "Each GPU reads", "Unknown"],
  ["drives", "Drives", "None"],
  ["drive_link", "Each drive's link", "gen5x4"],
  ["drive_rate", "Each drive reads", "All its link carries"],
  ["nics", "NICs", "None"],
  ["nic_gigabits", "Each NIC, in Gb/s", "400"],
  ["links", "Shared links", "None"],
  ["link", "Other links", "gen5x16"],
];

/** @type {import("../ui/table.js").Column<Api.SizeEstimate["parts"][number]>[]} */
const COLUMNS = [
  {
    title: "Part",
    text: ({ part }) => ({ nics: "NICs", gpus: "GPUs" })[String(part)] ?? capital(part),
  },
  { title: "Limited by", text: (it) => it.limit },
  { title: "Each", text: (it) => rate(it.each_bytes_per_second), style: "figure" },
  { title: "Count", text: (it) => it.count && number(it.count), style: "figure", isOptional: true },
  {
    title: "Together",
    text: (it) => it.bytes_per_second && rate(it.bytes_per_second),
    style: "figure",
    isOptional: true,
  },
  {
    title: "The target needs",
    text: (it) => it.needed && number(it.needed),
    style: "figure",
    isOptional: true,
  },
];

/** @param {Api.SizeEstimate} estimate */
const answer = ({ parts, conclusions, meets_target }) =>
  html`<${Notice} tone=${meets_target === false ? "warn" : "good"} title="An estimate">
      ${conclusions.map((text) => html`<p><${Prose} text=${text} /></p>`)}
    <//>
    <${Panel} title="Estimated rates" aside="From link rates and packet overhead" isFlush>
      <${Table} label="Parts" columns=${COLUMNS} rows=${parts} />
    <//>`;

export function Sizing() {
  const [asked, setAsked] = useState(
    /** @type {Record<string, string>} */ ({ target: "200GB/s", per_gpu: "2GB/s", drives: "8" }),
  );
  const query = Object.fromEntries(Object.entries(asked).filter(([, it]) => it.trim()));
  /** @type {import("../lib/live.js").Live<Api.SizeEstimate>} */
  const estimate = useLive(() => get(["size"], query), query, TYPING_MS);
  return html`<${Page}
    title="Sizing"
    lead="How many GPUs a storage layout can feed, and what a target needs."
  >
    <${Panel} title="Layout">
      <div class="fields">
        ${FIELDS.map(
          ([key, label, otherwise]) =>
            html`<${Field}
              label=${label}
              placeholder=${otherwise}
              value=${asked[key] ?? ""}
              onValue=${(/** @type {string} */ it) => setAsked({ ...asked, [key]: it })}
            />`,
        )}
      </div>
    <//>
    ${whenLoaded(estimate, answer)}
  <//>`;
}
