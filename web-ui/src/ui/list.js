// A page that lists things. The director searches, filters and pages; the address holds all three.

import { useEffect, useRef, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { gather } from "../lib/api.js";
import { csv } from "../lib/csv.js";
import { capital, countOf, number } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { adjust, place } from "../lib/router.js";
import { Choice, Field } from "./form.js";
import { Icon } from "./icon.js";
import { Empty, Page, whenLoaded } from "./page.js";
import { Table } from "./table.js";
import { toast } from "./toast.js";

const PAGE_ROWS = 100;
const EXPORT_ROWS = 100_000;
const TYPING_MS = 250;

/** @typedef {{ key: string, options?: import("./form.js").Option[], example?: string }} Filter */

/**
 * @template T
 * @param {object} props
 * @param {import("./icon.js").IconName} props.list
 * @param {Query} [props.scope] What is always sent.
 * @param {Filter[]} props.filters
 * @param {import("./table.js").Column<T>[]} props.columns
 * @param {(row: T) => string} props.id
 * @param {string} props.lead
 * @param {Content} props.ifEmpty
 * @param {Content} [props.actions]
 */
export function ListPage({ list, scope, filters, columns, id, lead, ifEmpty, actions }) {
  const { query } = place.value;
  const keys = ["search", ...filters.map((filter) => filter.key)];
  const chosen = Object.fromEntries(keys.map((key) => [key, query[key]?.trim()]));
  const wanted = { ...scope, ...chosen };
  const paged = { ...wanted, cursor: query.cursor };
  /** @type {import("../lib/live.js").Live<Api.Page<T>>} */
  const page = useLive(() => gather(list, paged, PAGE_ROWS), paged);
  const [trail, setTrail] = useState(/** @type {string[]} */ ([]));

  /** @param {Query} changes */
  const refilter = (changes) => {
    setTrail([]);
    adjust({ ...changes, cursor: null });
  };
  const isFiltered = Object.values(chosen).some(Boolean) || query.cursor;
  const clear = () => refilter(Object.fromEntries(keys.map((key) => [key, null])));
  /** @param {string[]} earlier @param {string | null | undefined} cursor */
  const turn = (earlier, cursor) => {
    setTrail(earlier);
    adjust({ cursor });
    scrollTo(0, 0);
  };

  /** @param {Api.Page<T>} page */
  const rows = ({ items, next }) =>
    html` <${Table} label=${capital(list)} columns=${columns} rows=${items} id=${id} />
      <footer class="pager">
        <span role="status"
          >${countOf(items.length, "row")}${next || query.cursor ? " on this page" : ""}</span
        >
        ${
          (next || query.cursor) &&
          html`<button
              disabled=${!query.cursor}
              onClick=${() => turn(trail.slice(0, -1), trail.at(-1))}
            >
              ${query.cursor && trail.length === 0 ? "First" : "Previous"}
            </button>
            <button
              disabled=${!next || page.isStale}
              onClick=${() => turn([...trail, query.cursor], next)}
            >
              Next
            </button>`
        }
      </footer>`;
  const nothing = isFiltered
    ? html`<${Empty} icon="search" title="Nothing matches">
        <button onClick=${clear}>Clear the filters</button>
      <//>`
    : html`<${Empty} icon=${list} title="No ${list} yet">${ifEmpty}<//>`;

  const all = html`<${Export} list=${list} query=${wanted} columns=${columns} />${actions}`;
  return html`<${Page} title=${capital(list)} lead=${lead} actions=${all}>
    <div class="filters" role="search">
      ${[{ key: "search" }, ...filters].map(
        (filter) =>
          html`<${FilterControl}
            key=${filter.key}
            filter=${filter}
            value=${query[filter.key] ?? ""}
            onValue=${(/** @type {string} */ value) => refilter({ [filter.key]: value })}
          />`,
      )}
    </div>
    ${whenLoaded(page, (data) => html`<div class="panel" aria-busy=${page.isStale}>${data.items.length ? rows(data) : nothing}</div>`)}
  <//>`;
}

/** @param {{ filter: Filter, value: string, onValue: (value: string) => void }} props */
function FilterControl({ filter: { key, options, example }, value, onValue }) {
  const [text, setText] = useState(value);
  const sent = useRef(value);
  useEffect(() => {
    if (value !== sent.current) setText((sent.current = value));
  }, [value]);
  useEffect(() => {
    const timer = setTimeout(
      () => text !== sent.current && onValue((sent.current = text)),
      TYPING_MS,
    );
    return () => clearTimeout(timer);
  }, [text]);

  const label = capital(key);
  return options
    ? html`<${Choice}
        label=${label}
        options=${[["", "Any"], ...options]}
        value=${value}
        onValue=${onValue}
      />`
    : html`<${Field}
        label=${label}
        type=${key === "search" ? "search" : "text"}
        placeholder=${example}
        value=${text}
        onValue=${setText}
      />`;
}

/**
 * @template T
 * @param {{ list: string, query: Query, columns: import("./table.js").Column<T>[] }} props
 */
function Export({ list, query, columns }) {
  const [isBusy, setBusy] = useState(false);
  async function save() {
    setBusy(true);
    try {
      /** @type {Api.Page<T>} */
      const { items, next } = await gather(list, query, EXPORT_ROWS);
      const kept = columns.filter((column) => column.text);
      const rows = items.map((item) => kept.map((column) => column.text?.(item) ?? ""));
      const file = new Blob([csv([kept.map((it) => it.title), ...rows])], { type: "text/csv" });
      const address = URL.createObjectURL(file);
      Object.assign(document.createElement("a"), {
        href: address,
        download: `${list}.csv`,
      }).click();
      setTimeout(() => URL.revokeObjectURL(address), 60_000);
      if (next) toast(`The export stops at its limit of ${number(EXPORT_ROWS)} rows.`, "warn");
    } catch (error) {
      toast(`Nothing was exported: ${/** @type {Error} */ (error).message}.`, "warn");
    }
    setBusy(false);
  }
  return html`<button disabled=${isBusy} onClick=${save}>
    <${Icon} name=${isBusy ? "busy" : "download"} />Export CSV
  </button>`;
}
