// The fabric map.

import { useMemo, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { countOf, holdings, tally } from "../lib/format.js";
import { useGet, useSummary } from "../lib/live.js";
import { adjust, href, place, tenant } from "../lib/router.js";
import { mayChange } from "../lib/session.js";
import { Narrowest, Picture, RackChoice, useRack } from "../map/picture.js";
import { rackOf, racks } from "../map/rack.js";
import { Segments } from "../ui/form.js";
import { Icon } from "../ui/icon.js";
import { shares } from "../ui/meter.js";
import { Failure, NoFabrics, Page, whenLoaded } from "../ui/page.js";
import { State } from "../ui/state.js";
import { link, links } from "../ui/text.js";

const COLOURS = [
  ["owner", "Owner"],
  ["health", "Health"],
];

export function MapPage() {
  const { query } = place.value;
  const summary = useSummary();
  /** @type {import("../lib/live.js").Live<Api.Composition>} */
  const chosen = useGet(query.composition ? ["compositions", query.composition] : null, {
    tenant: tenant(),
  });
  const all = useMemo(() => racks(summary.data?.fabrics ?? []), [summary.data]);
  const rack = rackOf(all, query.fabric ?? chosen.data?.claims[0]?.fabric);
  const contents = useRack(rack);
  const [picked, setPicked] = useState(/** @type {string[]} */ ([]));
  const colour = query.colour === "health" ? "health" : "owner";
  const mayCompose = mayChange(tenant());
  const fabric = rack?.fabrics[0].name;

  /** @param {string} other */
  const show = (other) => {
    setPicked([]);
    adjust({ fabric: other });
  };
  /** @param {Api.Device} device */
  const toggle = ({ id, shares_port_with }) => {
    const card = [id, ...shares_port_with];
    const others = picked.filter((it) => !card.includes(it));
    setPicked(picked.includes(id) ? others : [...others, ...card]);
  };

  const site = useMemo(
    () => all.length > 1 && html`<${Site} all=${all} rack=${rack} onValue=${show} />`,
    [all, rack],
  );
  const actions = html`<${RackChoice} all=${all} rack=${rack} onValue=${show} />
    <${Segments}
      label="Colour by"
      options=${COLOURS}
      value=${colour}
      onValue=${(/** @type {string} */ it) => adjust({ colour: it !== "owner" && it })}
    />`;
  /** @param {import("../map/picture.js").Contents} data */
  const draw = (data) =>
    html`<div class="panel" aria-busy=${contents.isStale}>
      <${Owners} contents=${data} fabric=${fabric} />
      ${chosen.data && html`<${Chosen} composition=${chosen.data} />`}
      <${Picture}
        contents=${data}
        colour=${colour}
        composition=${chosen.data}
        picked=${picked}
        onPick=${mayCompose ? toggle : undefined}
      />
    </div>`;
  const lead = `Choose a composition to light up its paths${mayCompose ? ", or pick free slots to compose them" : ""}.`;
  return html`<${Page}
    title="Map"
    lead=${lead}
    actions=${(contents.data || contents.error) && actions}
  >
    ${contents.data && site} ${chosen.error && html`<${Failure} error=${chosen.error} />`}
    ${whenLoaded(summary, () => (rack ? whenLoaded(contents, draw) : html`<${NoFabrics} />`))}
    ${
      mayCompose &&
      picked.length > 0 &&
      html`<div class="tray" role="region" aria-label="Picked devices">
        <span><b>${tally(picked)}:</b> ${links("devices", picked, 6)}</span>
        <button onClick=${() => setPicked([])}>Clear</button>
        <a class="button primary" href=${href(["compose"], { fabric, devices: picked.join(",") })}
          >Compose these</a
        >
      </div>`
    }
  <//>`;
}

/** @param {{ contents: import("../map/picture.js").Contents, fabric?: string }} props */
function Owners({ contents, fabric }) {
  /** @param {import("../map/rack.js").Owner} owner */
  const chip = (owner) => {
    const { id, list, name } = owner;
    const style = `chip hue-${contents.hues.get(id)}`;
    if (list !== "compositions") {
      return html`<a key=${id} class=${style} href=${href([list, name], { tenant: owner.tenant })}>
        <${Icon} name=${list} />${name}<small>${list.slice(0, -1)}</small>
      </a>`;
    }
    const isChosen = place.value.query.composition === name && tenant() === owner.tenant;
    const choose = () => adjust({ fabric, composition: !isChosen && name, tenant: owner.tenant });
    return html`<button key=${id} class=${style} aria-pressed=${isChosen} onClick=${choose}>
      <${Icon}
        name=${list}
      />${name}${owner.tenant !== tenant() && html`<small>${owner.tenant}</small>`}
    </button>`;
  };
  return html`<div class="owners" role="group" aria-label="Owners">
    ${contents.owners.length ? contents.owners.map(chip) : html`<span class="muted">Nothing here is yours yet.</span>`}
  </div>`;
}

/** @param {{ composition: Api.Composition }} props */
function Chosen({ composition }) {
  const { name, state, hosts, claims } = composition;
  return html`<div class="chosen" role="status">
    <p>
      <b>${link("compositions", name, composition.tenant)}</b> <${State} state=${state} />
      <span>${holdings(claims) || "Nothing"} on ${links("hosts", hosts, 4)}</span>
    </p>
    <${Narrowest} composition=${composition} />
  </div>`;
}

/**
 * Every rack at a glance. It is for the pointer; the keyboard has the menu of racks.
 * @param {{ all: import("../map/rack.js").Rack[], rack?: import("../map/rack.js").Rack, onValue: (fabric: string) => void }} props
 */
function Site({ all, rack, onValue }) {
  const isDense = all.length > 24;
  const tiles = all.map((it) => {
    const { claimed, free, other } = shares(...it.fabrics.map((fabric) => fabric.devices));
    const whole = claimed + free + other;
    const isTroubled = it.fabrics.some((fabric) => fabric.concerns > 0);
    const said = `${it.name}: ${free} of ${countOf(whole, "device")} free`;
    // Hundreds of them are drawn at once, so each is one element.
    return html`<button
      key=${it.name}
      tabindex="-1"
      title=${isTroubled ? `${said}; it needs a person` : said}
      aria-pressed=${it === rack}
      style=${{ "--taken": `${100 - (100 * free) / (whole || 1)}%` }}
      onClick=${() => onValue(it.fabrics[0].name)}
    >
      ${!isDense && it.name}${isTroubled && html`<${Icon} name="warn" />`}
    </button>`;
  });
  return html`<div class="site ${isDense ? "dense" : ""}" role="group" aria-label="Racks">
    <p class="muted">
      ${countOf(all.length, "rack")}. Each bar shows how much of one is taken, and a mark that it
      needs a person.
    </p>
    ${tiles}
  </div>`;
}
