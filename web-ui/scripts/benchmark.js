// Times the overview, the map and the device list on a large simulated site, at rest and while
// compositions churn, and fails if any takes longer than 2 s. It wants a release build.
// Usage: LANEYARD_BIN=target/release/laneyard node web-ui/scripts/benchmark.js [RACKS]

import { Site, launch, settled } from "../test/site.js";

const LIMIT_MS = 2000;
const ROUNDS = 7;
const CHURNERS = 4;
const racks = Number(process.argv[2] ?? 200);

/** @typedef {import("playwright-core").Page} Page */

/**
 * It looks at every frame. A locator would look only twice a second, which is too coarse.
 * @type {(page: Page, selector: string) => Promise<unknown>}
 */
const shows = (page, selector) =>
  page.waitForFunction((it) => !!document.querySelector(it), selector);

/**
 * For each page: what shows that it has its data, something for a user to do there, and where it
 * shows that fpga-1 is quarantined.
 * @type {Record<string, { path: string, drawn: string, use: (page: Page) => Promise<void>, news: string }>}
 */
const VIEWS = {
  overview: {
    path: "/",
    drawn: ".card:nth-child(5) .figure",
    use: async (page) => {
      await page.getByRole("link", { name: /^NVMe drives/ }).click();
      await shows(page, "a[href='/devices/nvme-1']");
    },
    news: ".findings a[href='/devices/fpga-1']",
  },
  map: {
    path: "/map",
    drawn: "main:has(.site button):has(select) .cables > svg path:nth-child(6)",
    use: async (page) => {
      await page.getByLabel("Rack", { exact: true }).selectOption(`r${racks}-cxl`);
      await shows(page, `[data-node="host r${racks}-node-1"]`);
    },
    news: ".slot.withheld[data-device=fpga-1]",
  },
  devices: {
    path: "/devices",
    drawn: "tbody tr:nth-child(100)",
    use: async (page) => {
      await page.getByLabel("Search").fill(`r${racks}-chassis-3 alveo`);
      await shows(page, "tbody tr:only-child");
    },
    news: "tbody a[href='/devices/fpga-1']",
  },
};

const site = await Site.demo(["--instant", "--racks", String(racks)]);
const browser = await launch();
const viewport = { width: 1920, height: 1080 };

/** @param {() => Promise<unknown>} work */
async function time(work) {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

/** @type {(name: string, rack: number, node: number) => Promise<unknown>} */
function compose(name, rack, node) {
  return site.api("PUT", `compositions/${name}?wait=5m`, {
    hosts: [`${rack > 1 ? `r${rack}-` : ""}node-${node}`],
    devices: [{ kind: "gpu", count: 2 }],
    memory: [{ size: "512GiB" }],
    storage: [{ mount: `/${name}`, drives: 1 }],
  });
}

/**
 * Each round is a first visit, with nothing cached.
 * @param {(typeof VIEWS)[string]} view
 * @param {Awaited<ReturnType<import("playwright-core").BrowserContext["storageState"]>>} storageState
 */
async function round({ path, drawn, use, news }, storageState) {
  const page = await browser.newPage({ viewport, storageState });
  const load = await time(async () => {
    await page.goto(site.url + path, { waitUntil: "commit" });
    await shows(page, drawn);
    await page.evaluate(() => new Promise(requestAnimationFrame));
  });
  const action = await time(() => use(page));
  await page.goto(site.url + (path === "/devices" ? "/devices?state=quarantined" : path));
  await settled(page);
  await site.api("POST", "devices/fpga-1/quarantine", {});
  const update = await time(() => shows(page, news));
  await site.api("POST", "devices/fpga-1/admit");
  await page.close();
  return { load, action, update };
}

let [isChurning, cycles, slowest] = [false, 0, 0];

/** The first of them works in the rack that the map shows. @param {number} worker */
async function churn(worker) {
  for (let turn = 0; isChurning; turn++, cycles++) {
    await compose(`churn-${worker}`, worker ? 1 + ((turn * CHURNERS + worker) % racks) : 1, 2);
    await site.api("DELETE", `compositions/churn-${worker}?wait=5m`);
  }
}

try {
  for (let rack = 1; rack <= racks; rack++) await compose(`held-${rack}`, rack, 1);
  const first = await browser.newPage();
  await first.goto(site.console);
  await settled(first);
  const storageState = await first.context().storageState();
  await first.close();

  /** @param {string} state */
  async function measure(state) {
    for (const [name, view] of Object.entries(VIEWS)) {
      const rounds = [];
      while (rounds.length < ROUNDS) rounds.push(await round(view, storageState));
      const cells = ["load", "action", "update"].map((what) => {
        const all = rounds.map((it) => Math.round(it[what])).sort((a, b) => a - b);
        slowest = Math.max(slowest, ...all);
        return `${what} ${all[ROUNDS >> 1]} (${all.at(-1)})`.padEnd(22);
      });
      console.log(`${name}, ${state}`.padEnd(22), ...cells);
    }
  }
  console.log(`${racks} simulated racks. Milliseconds: the median (and the worst) of ${ROUNDS}.`);
  await measure("at rest");
  isChurning = true;
  const workers = Array.from({ length: CHURNERS }, (_, worker) => churn(worker));
  const took = await time(() => measure("churning"));
  isChurning = false;
  await Promise.all(workers);
  console.log(`${((1000 * cycles) / took).toFixed(1)} compositions came and went each second.`);
  if (slowest > LIMIT_MS) throw new Error(`${slowest} ms is past the limit of ${LIMIT_MS}`);
} finally {
  await Promise.all([site.stop(), browser.close()]);
}
