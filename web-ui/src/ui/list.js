// A page that lists things. The director searches, filters and pages; the address holds all three.

import { useEffect, useRef, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { gather } from "../lib/api.js";
import { capital, countOf } from "../lib/format.js";
import { useLive } from "../lib/live.js";
import { adjust, place } from "../lib/router.js";
import { EXPORT_ROWS, Export } from "./export.js";
import { Choice, Field } from "./form.js";
import { Empty, Page, whenLoaded } from "./page.js";
import { Table } from "./table.js";

const PAGE_ROWS = 100;
const TYPING_MS = 250;

/**
 * @typedef {object} Filter
 * @property {string} key
 * @property {import("./form.js").Option[]} [options]
 * @property {string} [example]
 * @property {"date" | "search"} [type]
 */

/**
 * The API takes a moment, and a day begins at this browser's midnight.
 * @param {Filter} filter
 * @param {string | undefined} text
 */
const asSent = ({ type }, text) =>
  text && type === "date" ? (new Date(`${text}T00:00`).toJSON() ?? text) : text?.trim();

/**
 * @template T
 * @param {object} props
 * @param {import("./icon.js").IconName} props.list
 * @param {Query} [props.scope] What is always sent.
 * @param {Filter[]} [props.filters] Without these, the list cannot be searched either.
 * @param {import("./table.js").Column<T>[]} props.columns
 * @param {(row: T) => string} props.id
 * @param {string} props.lead
 * @param {Content} props.ifEmpty
 * @param {Content} [props.actions]
 */
export function ListPage({ list, scope, filters, columns, id, lead, ifEmpty, actions }) {
  const { query } = place.value;
  /** @type {Filter[]} */
  const controls = filters ? [{ key: "search", type: "search" }, ...filters] : [];
  const keys = controls.map((filter) => filter.key);
  const chosen = Object.fromEntries(controls.map((it) => [it.key, asSent(it, query[it.key])]));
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

  const load = () => gather(list, wanted, EXPORT_ROWS);
  const all = html`<${Export} name=${list} load=${load} columns=${columns} />${actions}`;
  return html`<${Page} title=${capital(list)} lead=${lead} actions=${all}>
    ${
      filters &&
      html`<div class="filters" role="search">
        ${controls.map(
          (filter) =>
            html`<${FilterControl}
              key=${filter.key}
              filter=${filter}
              value=${query[filter.key] ?? ""}
              onValue=${(/** @type {string} */ value) => refilter({ [filter.key]: value })}
            />`,
        )}
      </div>`
    }
    ${whenLoaded(page, (data) => html`<div class="panel" aria-busy=${page.isStale}>${data.items.length ? rows(data) : nothing}</div>`)}
  <//>`;
}

/** @param {{ filter: Filter, value: string, onValue: (value: string) => void }} props */
export function FilterControl({ filter: { key, options, example, type }, value, onValue }) {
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
        type=${type ?? "text"}
        placeholder=${example}
        value=${text}
        onValue=${setText}
      />`;
}
