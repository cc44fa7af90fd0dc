// Doctor: the GPUDirect readiness of a machine, from a pasted or dropped capture.

import { useRef, useState } from "../vendor/preact.js";
import { html } from "../lib/html.js";
import { send } from "../lib/api.js";
import { countOf, width } from "../lib/format.js";
import { findingsPanel } from "../ui/findings.js";
import { Icon } from "../ui/icon.js";
import { Matrix } from "../ui/matrix.js";
import { Empty, Facts, Failure, Loading, Notice, Page, Panel } from "../ui/page.js";
import { State } from "../ui/state.js";
import { Prose, code } from "../ui/text.js";

const CAPTURE_BYTES = 64 * 2 ** 20;

/** @typedef {{ name: string, report?: Api.MachineReport, error?: Error }} Reading */

export function Doctor() {
  const [reading, setReading] = useState(/** @type {Reading | null} */ (null));
  const [isOver, setOver] = useState(false);
  const [text, setText] = useState("");
  const latest = useRef(0);

  /** @type {(name: string, captures: Blob[]) => Promise<void>} */
  async function judge(name, captures) {
    const turn = ++latest.current;
    setReading({ name });
    try {
      if (captures.length > 1) throw new Error("give one file, or paste several outputs together");
      if (captures[0].size > CAPTURE_BYTES) throw new Error(`${name} is past the limit of 64 MiB`);
      /** @type {Api.MachineReport} */
      const report = await send("POST", ["doctor"], { body: captures[0] });
      if (turn === latest.current) setReading({ name, report });
    } catch (error) {
      if (turn === latest.current) setReading({ name, error: /** @type {Error} */ (error) });
    }
  }
  /** @param {FileList | null | undefined} files */
  const take = (files) => files?.length && judge(files[0].name, [...files]);
  /** @param {DragEvent} event */
  const drag = (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    setOver(event.type === "dragover");
    if (event.type === "drop") take(event.dataTransfer.files);
  };
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    judge("the pasted text", [new Blob([text])]);
  };
  /** @param {Event & { currentTarget: HTMLInputElement }} event */
  const choose = ({ currentTarget: input }) => {
    take(input.files);
    // Or choosing the same file again, once it has been mended, would do nothing.
    input.value = "";
  };

  const lead =
    "Can this machine's GPUs reach its drives and NICs directly? It needs no agent, and the capture is not kept.";
  return html`<${Page} title="Doctor" lead=${lead}>
    <form
      class="drop ${isOver ? "over" : ""}"
      onSubmit=${submit}
      onDragOver=${drag}
      onDragLeave=${drag}
      onDrop=${drag}
    >
      <label for="capture">Paste a capture, or drop a file here</label>
      <textarea
        id="capture"
        rows=${reading ? 3 : 9}
        wrap="off"
        spellcheck=${false}
        value=${text}
        placeholder="The output of sudo lspci -vvv, lspci -tv, lstopo --of xml or gdscheck -p. Several may be pasted together."
        onInput=${(/** @type {Event & { currentTarget: HTMLTextAreaElement }} */ it) => setText(it.currentTarget.value)}
      />
      <div class="actions">
        <span class="muted"
          ><code>laneyard doctor --capture FILE</code> on the machine tells the most.</span
        >
        <label class="button"
          >Choose a file…<input class="unseen" type="file" onChange=${choose}
        /></label>
        <button class="primary" disabled=${!text.trim()}><${Icon} name="doctor" />Examine</button>
      </div>
    </form>
    ${reading?.error && html`<${Failure} error=${reading.error} />`}
    ${reading?.report && html`<${Report} name=${reading.name} report=${reading.report} />`}
    ${reading && !reading.error && !reading.report && html`<${Loading} />`}
  <//>`;
}

/** @param {{ name: string, report: Api.MachineReport }} props */
function Report({ name, report }) {
  const { gpus, nvme, nics, system, findings, warnings } = report;
  const groups = new Map([
    ...nvme.map((it) => /** @type {const} */ ([it.address, "Drives"])),
    ...nics.map((it) => /** @type {const} */ ([it.address, "NICs"])),
  ]);
  const paths = [
    ...report.mount_paths.map((it) => ({ ...it, to: it.mount, group: "Mounts" })),
    ...report.paths.map((it) => ({ ...it, group: groups.get(it.to) ?? "Other GPUs" })),
  ];
  const order = ["Mounts", "Drives", "NICs", "Other GPUs"];
  paths.sort((a, b) => order.indexOf(a.group) - order.indexOf(b.group));
  const verdicts = [...Map.groupBy(paths, (path) => path.verdict)];
  const facts = {
    "Read from": `${name} (${report.formats.join(", ")})`,
    Found: [
      countOf(gpus.length, "GPU"),
      countOf(nvme.length, "NVMe drive"),
      countOf(nics.length, "NIC"),
    ].join(", "),
    Paths:
      paths.length > 0 &&
      html`<span class="key"
        >${verdicts.map(([it, all]) => html`<${State} state=${it}>${all.length} ${it}<//>`)}</span
      >`,
    Kernel: system.kernel ?? "unknown",
    IOMMU: system.iommu ?? "unknown",
    "NVIDIA driver": system.nvidia_driver ?? "unknown",
    nvidia_fs: system.nvidia_fs ?? "unknown",
  };
  return html`${
      warnings.length > 0 &&
      html`<${Notice} tone="warn" title="About the capture"
        >${warnings.map((it) => html`<p><${Prose} text=${it} /></p>`)}<//
      >`
    }
    <div class="columns uneven">
      <${Panel} title="Machine"><${Facts} of=${facts} /><//>
      <${Panel} title="Paths from its GPUs">
        ${
          paths.length
            ? html`<${Matrix} paths=${paths} isTerse />`
            : html`<${Empty} icon="search" title="It shows no path from a GPU to anything" />`
        }
      <//>
    </div>
    ${findingsPanel(findings)}
    ${gpus.length + nvme.length + nics.length > 0 && html`<${Panel} title="PCI tree"><${Tree} report=${report} /><//>`}`;
}

/** @param {{ report: Api.MachineReport }} props */
function Tree({ report }) {
  const lists = { GPU: report.gpus, NVMe: report.nvme, NIC: report.nics, bridge: report.bridges };
  const parts = Object.entries(lists).flatMap(([kind, all]) =>
    all.map((part) => ({ ...part, kind })),
  );
  parts.sort((a, b) => a.address.localeCompare(b.address));
  const known = new Set(parts.map((part) => part.address));
  /** @param {Api.Part} part */
  const parent = ({ bridge, root_bus }) =>
    bridge && known.has(bridge) ? bridge : (root_bus ?? "");
  const children = Map.groupBy(parts, parent);

  /** @type {(above: string) => Content} */
  const branch = (above) =>
    children.has(above) &&
    html`<ul>
      ${children.get(above)?.map((part) => {
        const link = width({ lanes: part.link_lanes, generation: part.link_generation });
        return html`<li key=${part.address}>
          <div class=${part.kind === "bridge" ? "muted" : ""}>
            ${part.kind !== "bridge" && html`<b class="tag">${part.kind}</b>`} ${code(part.address)}
            <span>${part.model ?? part.pci_id}</span>
            ${link && html`<small>${link}</small>`}
            ${part.acs_redirect && html`<${State} state="warning">ACS redirects<//>`}
          </div>
          ${branch(part.address)}
        </li>`;
      })}
    </ul>`;
  const roots = [...children].filter(([above]) => !known.has(above));
  return html`<div class="tree">
    ${roots.map(
      ([root, [{ numa_node: numa }]]) =>
        html`<div key=${root}>
          <h3>
            ${root ? `Root bus ${root}` : "Place unknown"}${numa != null && `, NUMA node ${numa}`}
          </h3>
          ${branch(root)}
        </div>`,
    )}
  </div>`;
}
