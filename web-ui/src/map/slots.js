// What is in one slot: a device, or a memory device with its chunks.

import { html } from "../lib/html.js";
import { distinct, memory, size, span, width } from "../lib/format.js";
import { href, tenant } from "../lib/router.js";
import { Icon } from "../ui/icon.js";
import { tone } from "../ui/state.js";
import { ownerOf } from "./rack.js";

/**
 * @typedef {object} Look How one picture is drawn.
 * @property {"owner" | "health"} colour
 * @property {Map<string, number>} hues By owner.
 * @property {import("./rack.js").Light} [light]
 * @property {string[]} [picked]
 * @property {(device: Api.Device) => void} [onPick]
 */

/**
 * @param {Api.Device} device
 * @returns {{ word: string, tone: import("../ui/state.js").Tone }}
 */
function health({ state, findings, quarantine, maintenance }) {
  if (!["free", "claimed", "reserved"].includes(state)) return { word: state, tone: tone(state) };
  const [gravest] = findings.toSorted(
    (a, b) => +(b.severity === "problem") - +(a.severity === "problem"),
  );
  if (gravest) return { word: gravest.code.replaceAll("_", " "), tone: tone(gravest.severity) };
  if (quarantine) return { word: "quarantined", tone: "warn" };
  return maintenance ? { word: "maintenance", tone: "paused" } : { word: "healthy", tone: "good" };
}

/**
 * The classes that colour something with an owner, or without.
 * @param {Look} look
 * @param {import("./rack.js").Owner | undefined} owner
 * @param {string} state
 */
function paint(look, owner, state) {
  if (owner) return `hue-${look.hues.get(owner.id) ?? 0}`;
  return state === "free" ? "free" : state === "claimed" ? "taken" : `withheld tone-${tone(state)}`;
}

/** @param {{ device: Api.Device, look: Look }} props */
export function Slot({ device, look }) {
  const { id, state, model, telemetry } = device;
  const claims = look.light?.claims.get(id);
  const [owner, well] = [ownerOf(device), health(device)];
  // To one who sees all tenants, what is set aside for any of them is `reserved`.
  const isFree =
    state === "free" ||
    (state === "reserved" && !device.volume && device.reserved_for === tenant());
  // A dry run's claims are on devices that are still free.
  const isPlanned = Boolean(claims && isFree);
  const [isPicked, isNarrowest] = [
    look.picked?.includes(id),
    look.light?.isNarrowest(device.fabric, device.port),
  ];
  const isPickable = look.onPick && !device.memory && (isFree || isPicked);
  const isAway = claims?.some((claim) => claim.phase === "ready" && claim.waiting_for);
  const mark = isAway ? "warn" : well.tone;

  let word = owner?.name ?? state;
  if (device.memory) word = `${memory(device.free_bytes ?? 0)} free`;
  else if (isPlanned) word = claims?.[0].host ?? word;
  else if (isPicked) word = "picked";
  if (look.colour === "health") word = well.word;

  const style = [
    device.memory ? "slot memory" : "slot",
    look.colour === "health" ? `tone-${well.tone}` : !device.memory && paint(look, owner, state),
    look.light && (claims ? "lit" : "unlit"),
    isPlanned && "planned",
    isNarrowest && "narrowest",
  ];
  const said = [
    `${id}, ${model}, in slot ${device.slot}`,
    distinct([state, word, well.word]).join(", "),
    device.hosts.length > 0 && `on ${device.hosts.join(", ")}`,
    device.shares_port_with.length > 0 && `lent with ${device.shares_port_with.join(", ")}`,
    isNarrowest && "narrowest link",
    device.reason,
  ]
    .filter(Boolean)
    .join("; ");
  const shared = {
    class: style.filter(Boolean).join(" "),
    title: said,

    "data-device": id,
  };
  const lanes = width({ lanes: telemetry?.lanes });
  const face = html`<b>${id}</b>
    ${
      device.memory
        ? html`<${Chunks} device=${device} look=${look} />`
        : html`<span class="model"
            >${lanes && `${lanes} `}${device.kind === "nvme" ? size(device) || model : model}</span
          >`
    }
    <span class="word">${word}</span>
    ${mark !== "good" && html`<span class="mark tone-${mark}"><${Icon} name=${mark} /></span>`}
    ${isNarrowest && html`<span class="mark pinch"><${Icon} name="narrow" /></span>`}`;
  return isPickable
    ? html`<button
        type="button"
        ...${shared}
        aria-pressed=${Boolean(isPicked)}
        onClick=${() => look.onPick?.(device)}
      >
        ${face}
      </button>`
    : html`<a ...${shared} href=${href(["devices", id])}>${face}</a>`;
}

/**
 * A memory device's chunks, each where it lies. A piece that is wide enough shows its owner's name.
 * @param {{ device: Api.Device, look: Look }} props
 */
export function Chunks({ device, look }) {
  const whole = device.size_bytes || 1;
  const claims = look.light?.claims.get(device.id) ?? [];
  const pieces = device.memory?.pieces ?? [];
  /** @type {(range: Api.Span, style: string, name: string) => Content} */
  const bar = (range, style, name) => {
    const [left, share] = [range.offset_bytes / whole, range.size_bytes / whole];
    const place = { left: `${100 * left}%`, width: `${100 * share}%` };
    return html`<i class=${style} style=${place} title="${name}: ${span(range)}"
      >${share >= 0.2 && name}</i
    >`;
  };
  const held = pieces.map((piece) => {
    const owner = ownerOf(piece);
    const isLit = claims.some((claim) => claim.offset_bytes === piece.offset_bytes);
    const colour = look.colour === "health" && owner ? "taken" : paint(look, owner, piece.state);
    return bar(
      piece,
      `${colour} ${look.light && !isLit ? "unlit" : ""}`,
      owner?.name ?? piece.state,
    );
  });
  const planned = claims
    .filter((claim) => !pieces.some((piece) => piece.offset_bytes === claim.offset_bytes))
    .map((it) =>
      bar(
        { offset_bytes: it.offset_bytes ?? 0, size_bytes: it.size_bytes ?? 0 },
        "planned",
        it.host,
      ),
    );
  const poisoned = device.memory?.poisoned.map((range) => bar(range, "poison", "poison"));
  return html`<span class="chunks">${held}${planned}${poisoned}</span>`;
}
