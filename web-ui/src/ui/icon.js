// Icons, on a grid of 16. Each stands beside words, so it is hidden from screen readers.

import { html } from "../lib/html.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";
const SHAPES = {
  good: `${RING}M5.4 8.2l1.8 1.8l3.4-3.8`,
  bad: `${RING}M5.9 5.9l4.2 4.2M10.1 5.9l-4.2 4.2`,
  warn: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.4v.1",
  busy: "M8 1.75a6.25 6.25 0 1 1-6.25 6.25",
  idle: RING,
  held: `${RING}M8 5.75a2.25 2.25 0 1 0 0 4.5a2.25 2.25 0 0 0 0-4.5M8 7.2v1.6`,
  paused: `${RING}M6.5 5.8v4.4M9.5 5.8v4.4`,
  unknown: `${RING}M6.3 6.4a1.75 1.75 0 1 1 2.5 1.6c-.5.3-.8.6-.8 1.2M8 11.2v.1`,
  overview: "M2 2h5v5H2zM9 2h5v5H9zM2 9h5v5H2zM9 9h5v5H9z",
  map: "M1.5 6h4v4h-4zM10.5 1.5h4v4h-4zM10.5 10.5h4v4h-4zM5.5 8H8V3.5h2.5M8 8v4.5h2.5",
  compositions: "M8 1.8l6.2 3.2L8 8.2L1.8 5zM1.8 8L8 11.2L14.2 8M1.8 11L8 14.2l6.2-3.2",
  volumes: "M2.5 4c0-3 11-3 11 0s-11 3-11 0v8c0 3 11 3 11 0V4M2.5 8c0 3 11 3 11 0",
  sources: "M4.5 12.5a3 3 0 0 1-.4-6a4 4 0 0 1 7.8 0a3 3 0 0 1-.4 6z",
  sizing: "M2.6 12.5a6.25 6.25 0 1 1 10.8 0zM8 9.5l2.8-3",
  regions:
    "M1.5 4h13v6.5h-13zM4 10.5V13M6.7 10.5V13M9.3 10.5V13M12 10.5V13M5 6.3v2M8 6.3v2M11 6.3v2",
  devices:
    "M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5",
  hosts: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h1M4.5 11.25h1",
  fabrics: "M1.5 4.5h3c4 0 3 7 7 7h3M1.5 11.5h3c4 0 3-7 7-7h3M12.5 2.5l2 2l-2 2M12.5 9.5l2 2l-2 2",
  queue: "M4 1.8h8M4 14.2h8M5 1.8c0 4.2 6 8.2 6 12.4M11 1.8c0 4.2-6 8.2-6 12.4",
  tenants:
    "M6 2.6a2.4 2.4 0 1 0 0 4.8a2.4 2.4 0 0 0 0-4.8M1.5 13.5c0-5 9-5 9 0M10.6 2.8a2.3 2.3 0 0 1 0 4.4M12.2 9.9c1.4.6 2.3 1.8 2.3 3.6",
  tokens: "M5 8a3 3 0 1 0 0 6a3 3 0 0 0 0-6M7.2 8.8L13.5 2.5M11.5 4.5l2 2M9.5 6.5l1.3 1.3",
  usage: "M2 14h12M4 11.5v-4M8 11.5v-9M12 11.5v-6",
  history: `${RING}M8 4.5V8l2.4 1.6`,
  doctor: "M1.5 8.5h3l2-5.5l3 10l2-4.5h3",
  book: "M8 4C6.5 2.7 4 2.5 1.8 2.8v9.7C4 12.2 6.5 12.4 8 13.7c1.5-1.3 4-1.5 6.2-1.2V2.8C12 2.5 9.5 2.7 8 4v9.7",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  check: "M3 8.5l3.2 3.2L13 4.5",
  copy: "M5.5 5.5h8v8h-8zM10.5 5.5v-3h-8v8h3",
  download: "M8 2v8.5M4.5 7L8 10.5L11.5 7M2.5 13.5h11",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.3 10.3L14 14",
  narrow: "M2.5 4.5L6 8l-3.5 3.5M13.5 4.5L10 8l3.5 3.5",
};

/** @typedef {keyof typeof SHAPES} IconName */

/** @param {{ name: IconName }} props */
export function Icon({ name }) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 16 16" aria-hidden="true">
    <path d=${SHAPES[name]} />
  </svg>`;
}
