// Cables, drawn between boxes wherever the browser has laid those out.

import { useLayoutEffect, useRef, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { Icon } from "../ui/icon.js";

/** How far apart cables meet the side of one box, if there is room. */
const FAN = 7;
/** How far a cable between boxes of one column swings out. */
const SWING = 36;

/** @typedef {{ left: number, right: number, top: number, height: number }} Box */
/** @typedef {import("./rack.js").Cable} Cable */
/** @typedef {{ box: Box, x: number, y: number, way: 1 | -1 }} Plug */

/**
 * @param {Element} picture
 * @returns {Record<string, Box>}
 */
function measure(picture) {
  const origin = picture.getBoundingClientRect();
  const boxes = [...picture.querySelectorAll("[data-node]")].map((element) => {
    const { left, right, top, height } = element.getBoundingClientRect();
    const box = {
      left: left - origin.left,
      right: right - origin.left,
      top: top - origin.top,
      height,
    };
    return [element.getAttribute("data-node"), box];
  });
  return Object.fromEntries(boxes);
}

/**
 * @param {Cable[]} cables
 * @param {Record<string, Box>} boxes
 */
function lay(cables, boxes) {
  /** @type {(box: Box, way: 1 | -1) => Plug} */
  const plug = (box, way) => ({
    box,
    way,
    x: way > 0 ? box.right : box.left,
    y: box.top + box.height / 2,
  });
  const laid = cables.flatMap((cable) => {
    const [a, b] = cable.ends.map((end) => boxes[end]).sort((a, b) => a?.left - b?.left);
    return a && b ? [{ cable, from: plug(a, b.left > a.right ? 1 : -1), to: plug(b, -1) }] : [];
  });
  const plugs = laid.flatMap(({ from, to }) => [
    { plug: from, toward: to.y },
    { plug: to, toward: from.y },
  ]);
  for (const side of Map.groupBy(plugs, ({ plug }) => `${plug.x} ${plug.box.top}`).values()) {
    const step = Math.min(FAN, (side[0].plug.box.height - 12) / side.length);
    side.sort((a, b) => a.toward - b.toward);
    side.forEach(({ plug }, at) => (plug.y += (at - (side.length - 1) / 2) * step));
  }
  return laid.map(({ cable, from, to }) => {
    const pull = from.way > 0 ? (to.x - from.x) / 2 : SWING;
    const [near, far] = [from.x + from.way * pull, to.x - pull];
    const path = `M${from.x} ${from.y}C${near} ${from.y} ${far} ${to.y} ${to.x} ${to.y}`;
    return { cable, path, x: (from.x + 3 * near + 3 * far + to.x) / 8, y: (from.y + to.y) / 2 };
  });
}

/**
 * It fills its parent, and joins the elements in that which have a `data-node`.
 * @param {{ cables: Cable[], light?: import("./rack.js").Light }} props
 */
export function Cables({ cables, light }) {
  const layer = useRef(/** @type {HTMLElement | null} */ (null));
  const [boxes, setBoxes] = useState(/** @type {Record<string, Box>} */ ({}));
  const remeasure = () => {
    const now = layer.current?.parentElement ? measure(layer.current.parentElement) : {};
    setBoxes((old) => (JSON.stringify(old) === JSON.stringify(now) ? old : now));
  };
  useLayoutEffect(remeasure);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(remeasure);
    if (layer.current) observer.observe(layer.current);
    return () => observer.disconnect();
  }, []);

  const drawn = lay(cables, boxes).map((it) => {
    const { id, fabric, ports, isShort } = it.cable;
    const isNarrowest = ports.some((port) => light?.isNarrowest(fabric, port));
    const marks = { lit: light?.cables.has(id), short: isShort, narrowest: isNarrowest };
    const style = Object.entries(marks).flatMap(([mark, isSo]) => (isSo ? [mark] : []));
    return { ...it, isNarrowest, style: style.join(" ") };
  });
  drawn.sort((a, b) => a.style.length - b.style.length);
  return html`<div class="cables" ref=${layer} aria-hidden="true">
    <svg>
      ${drawn.map(
        ({ cable, path, style }) =>
          html`<path
            key=${cable.id}
            class=${style}
            d=${path}
            stroke-width=${cable.lanes ? 1 + Math.min(cable.lanes, 32) / 5 : 1.5}
          />`,
      )}
    </svg>
    ${drawn.map(({ cable, x, y, style, isNarrowest }) => {
      const place = { left: `${x}px`, top: `${y}px` };
      return (
        (cable.label || isNarrowest) &&
        html`<span key=${cable.id} class="cable-label ${style}" style=${place}>
          ${isNarrowest && html`<b><${Icon} name="narrow" />narrowest</b>`}${cable.label}
        </span>`
      );
    })}
  </div>`;
}
