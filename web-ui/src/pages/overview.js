// What is free, in use, broken or stuck, and what needs a person now.

import { useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { capital, memory, noun, number, secondsTo, total } from "../lib/format.js";
import { useGet, useSummary } from "../lib/live.js";
import { href } from "../lib/router.js";
import { isAtLeast } from "../lib/session.js";
import { Meter, shares } from "../ui/meter.js";
import { Empty, NoFabrics, Page, Panel, whenLoaded } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Table } from "../ui/table.js";
import { Prose, ago, link, some } from "../ui/text.js";
import { Activity } from "./activity.js";

const FIRST_CONCERNS = 6;
/** A director that is running says so once a minute. */
const SILENT_SECONDS = 150;

export function Overview() {
  const actions = html`<a class="button" href=${href(["map"])}>Open the map</a>`;
  return html`<${Page} title="Overview" actions=${actions}>
    ${whenLoaded(useSummary(), (site) =>
      site.fabrics.length === 0
        ? html`<${NoFabrics} />`
        : html`<${Cards} site=${site} />
            <${Concerns} site=${site} />
            <div class="columns">
              <div class="stack panels">
                <${Pool} site=${site} />${isAtLeast("operator") && html`<${Directors} />`}
              </div>
              <${Activity} title="Latest" most=${8} isBrief />
            </div>`,
    )}
  <//>`;
}

/** @param {{ site: Api.Summary }} props */
function Cards({ site }) {
  /** @param {string} kind */
  const ofKind = (kind) => {
    const tallies = site.devices.filter((it) => it.kind === kind).map((it) => it.states);
    return card(`${noun(kind)}s`, kind, shares(...tallies), number);
  };
  const { size_bytes: size, free_bytes: free, claimed_bytes: claimed } = site.memory;
  return html`<div class="cards">
    ${ofKind("gpu")} ${ofKind("nvme")}
    ${card("Pooled memory", "memory", { claimed, free, other: size - claimed - free }, memory)}
    ${tallyCard("compositions", site.compositions)} ${tallyCard("hosts", site.hosts)}
  </div>`;
}

/**
 * @param {string} title
 * @param {string} kind
 * @param {ReturnType<typeof shares>} amounts
 * @param {(amount: number) => string} inWords
 */
function card(title, kind, amounts, inWords) {
  const { claimed, free, other } = amounts;
  return (
    total(amounts) > 0 &&
    html`<a class="card" href=${href(["devices"], { kind })}>
      <h2>${title}</h2>
      <p class="figure">${inWords(free)} <small>free of ${inWords(total(amounts))}</small></p>
      <${Meter} ...${amounts} />
      <p class="key">
        <span><i class="share-claimed" />${inWords(claimed)} in use</span>
        ${other > 0 && html`<span><i class="share-other" />${inWords(other)} withheld</span>`}
      </p>
    </a>`
  );
}

/**
 * @param {string} list
 * @param {Api.Tally} states
 */
function tallyCard(list, states) {
  return html`<a class="card" href=${href([list])}>
    <h2>${capital(list)}</h2>
    <p class="figure">${number(total(states))}</p>
    <p class="key">
      ${Object.entries(states).map(([state, count]) => html`<${State} state=${state}>${number(count)} ${state}<//>`)}
    </p>
  </a>`;
}

/** @param {{ site: Api.Summary }} props */
function Concerns({ site: { concerns, concern_counts: counts } }) {
  const [isWhole, setWhole] = useState(false);
  const groups = [...Map.groupBy(concerns, (it) => `${it.trouble} ${it.about} ${it.detail}`)];
  const shown = isWhole ? groups : groups.slice(0, FIRST_CONCERNS);
  const count = shown.flatMap(([, all]) => all).length;
  const aside = Object.entries(counts).map(
    ([it, count]) => html`<${State} state=${it}>${number(count)} ${it}<//>`,
  );
  return html`<${Panel} title="Needs a person" aside=${aside} isFlush>
    ${
      concerns.length === 0
        ? html`<${Empty} icon="good" title="Nothing is broken, stuck or undecided" />`
        : html`<ul class="findings">
            ${shown.map(([key, all]) => html`<${Concern} key=${key} alike=${all} />`)}
          </ul>`
    }
    ${
      total(counts) > count &&
      html`<footer class="pager">
        <span>${count} of ${number(total(counts))}</span>
        ${shown.length < groups.length && html`<button onClick=${() => setWhole(true)}>Show more</button>`}
      </footer>`
    }
  <//>`;
}

/** @param {{ alike: Api.Concern[] }} props */
function Concern({ alike }) {
  const [{ trouble, about, tenant, detail, fix, since }] = alike;
  const names = some(
    alike.map((it) => (about === "director" ? it.name : link(`${about}s`, it.name, it.tenant))),
  );
  return html`<li>
    <${State} state=${trouble} />
    <div>
      <p>
        <b>${capital(about)}${alike.length > 1 && "s"} ${names}.</b> <${Prose} text=${detail} />
        ${since && html`<span class="muted">It began ${ago(since)}.</span>`}
      </p>
      ${fix && (tenant || isAtLeast("operator")) && html`<p class="muted"><${Prose} text=${fix} /></p>`}
    </div>
  </li>`;
}

/** @param {{ site: Api.Summary }} props */
function Pool({ site }) {
  /** @typedef {Api.Summary["devices"][number]} Stock */
  /** @type {(stock: Stock, state: string, text?: string) => Content} */
  const count = ({ kind, model, states }, state, text = "") =>
    states[state]
      ? html`<a href=${href(["devices"], { kind, model, state })}
          >${number(states[state])}${text}</a
        >`
      : null;
  /** @param {Stock} stock */
  const others = (stock) =>
    Object.keys(stock.states).filter((state) => !["free", "claimed"].includes(state));
  /** @type {import("../ui/table.js").Column<Stock>[]} */
  const columns = [
    { title: "Model", text: (it) => it.model, style: "prose" },
    { title: "Kind", text: (it) => it.kind },
    { title: "Free", cell: (it) => count(it, "free"), style: "figure" },
    { title: "In use", cell: (it) => count(it, "claimed"), style: "figure" },
    {
      title: "Withheld",
      cell: (it) => some(others(it).map((state) => count(it, state, `\u00a0${state}`))),
      style: "prose",
      isOptional: true,
    },
  ];
  return html`<${Panel} title="Pool" isFlush
    ><${Table} label="Devices by model" columns=${columns} rows=${site.devices}
  /><//>`;
}

function Directors() {
  /** @type {import("../lib/live.js").Live<Api.Page<Api.Director>>} */
  const all = useGet(["directors"]);
  /** @param {Api.Director} it */
  const state = ({ is_leader, seen_at }) =>
    is_leader ? "leader" : -secondsTo(seen_at) > SILENT_SECONDS ? "away" : "standby";
  /** @type {import("../ui/table.js").Column<Api.Director>[]} */
  const columns = [
    { title: "Address", text: (it) => it.url, style: "prose" },
    { title: "State", cell: (it) => html`<${State} state=${state(it)} />` },
    { title: "Version", text: (it) => it.version },
    { title: "Last seen", cell: (it) => !it.is_leader && ago(it.seen_at), isOptional: true },
  ];
  return html`<${Panel} title="Directors" isFlush>
    ${whenLoaded(all, ({ items }) => html`<${Table} label="The leader and its standbys" columns=${columns} rows=${items} />`)}
  <//>`;
}
