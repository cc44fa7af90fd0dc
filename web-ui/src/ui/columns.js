// Columns that the lists of compositions, volumes and regions have in common.

import { pairs } from "../lib/format.js";
import { html } from "../lib/html.js";
import { State } from "./state.js";
import { ago, link, tags } from "./text.js";

/** @template T @typedef {import("./table.js").Column<T>} Column */

/** @type {(list: string) => Column<{ name: string }>} */
export const nameColumn = (list) => ({
  title: "Name",
  text: (it) => it.name,
  cell: (it) => link(list, it.name),
});

/** @type {Column<{ state: string }>} */
export const STATE = {
  title: "State",
  text: (it) => it.state,
  cell: (it) => html`<${State} state=${it.state} />`,
};

/** @type {Column<{ created_at: string }>} */
export const CREATED = {
  title: "Created",
  text: (it) => it.created_at,
  cell: (it) => ago(it.created_at),
};

/** @typedef {{ labels?: Record<string, string> }} Labelled */

/** @param {Labelled | { spec: Labelled }} row */
const labelsOf = (row) => ("spec" in row ? row.spec : row).labels;

/** @type {Column<Labelled | { spec: Labelled }>} */
export const LABELS = {
  title: "Labels",
  text: (it) => pairs(labelsOf(it)).join(", "),
  cell: (it) => tags(labelsOf(it)),
  style: "prose",
  isOptional: true,
};
