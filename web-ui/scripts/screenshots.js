// Photographs the demo. With no argument it retakes the README's picture of the map; with `all`, or
// the names of pages, it takes those in both themes at two widths, into web-ui/screenshots.
// Usage: node scripts/screenshots.js [all | PAGE...]

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { PAGES, Site, furnish, launch, settled } from "../test/site.js";

const root = join(import.meta.dirname, "..");
const wanted = process.argv.slice(2);
const [site, browser] = await Promise.all([Site.demo(["--instant"]), launch()]);

/** @typedef {import("playwright-core").Page} Page */

/** What is shown only after some clicks. @type {Record<string, (page: Page) => Promise<unknown>>} */
const SCENES = {
  "doctor-report": async (page) => {
    await page.goto(`${site.url}/doctor`);
    await page
      .getByLabel("Paste a capture")
      .fill(readFileSync(join(root, "test/capture.txt"), "utf8"));
    await page.getByRole("button", { name: "Examine" }).click();
    await page.getByRole("region", { name: "PCI tree" }).waitFor();
  },
  refusal: async (page) => {
    await page.goto(`${site.url}/compose`);
    await page.getByLabel("Count").fill("12");
    await page.getByRole("button", { name: "Add memory" }).click();
    await page.getByRole("button", { name: "Add scratch" }).click();
    await page.getByRole("button", { name: "Use the nearest fit" }).waitFor();
  },
  decompose: async (page) => {
    await page.goto(`${site.url}/compositions/train-42`);
    await page.getByRole("button", { name: "Decompose…" }).click();
    await page.getByText("This cannot be undone").waitFor();
  },
  "compose-queued": async (page) => {
    await page.goto(`${site.url}/compose?host=node-5`);
    await page.getByLabel("Count").fill("6");
    await page.getByLabel("Lease").fill("8h");
    await page.getByRole("button", { name: "Wait in the queue" }).click();
    await page.getByRole("button", { name: "Join the queue" }).waitFor();
  },
  renew: async (page) => {
    await openDialog(page, "/compositions/train-42", "Renew…");
    await page.getByText("It would end in").waitFor();
  },
  "edit-tenant": (page) => openDialog(page, "/tenants/vision", "Edit…"),
  "new-token": (page) => openDialog(page, "/tokens", "New token…"),
  secret: async (page) => {
    await openDialog(page, "/tokens?tenant=speech", "New token…");
    await page.getByLabel("Name").fill(`nightly-${++tokensMade}`);
    await page.getByRole("button", { name: "Create" }).click();
    await page.getByText("Copy it now").waitFor();
  },
};
let tokensMade = 0;

/** @type {(page: Page, path: string, name: string) => Promise<void>} */
async function openDialog(page, path, name) {
  await page.goto(site.url + path);
  await page.getByRole("button", { name, exact: true }).click();
  await page.getByRole("dialog").waitFor();
}

/** @type {(colorScheme: "light" | "dark", width: number, scale?: number) => Promise<Page>} */
async function open(colorScheme, width, scale = 1) {
  const viewport = { width, height: (width * 10) / 16 };
  return browser.newPage({
    colorScheme,
    viewport,
    deviceScaleFactor: scale,
    reducedMotion: "reduce",
  });
}

async function takeTheMap() {
  for (const theme of /** @type {const} */ (["light", "dark"])) {
    const page = await open(theme, 1440, 1.5);
    await page.goto(site.console.replace("/#", `${PAGES["map-lit"]}#`));
    await settled(page);
    await page.locator(".narrowest-note").waitFor();
    await page.screenshot({ path: join(root, `../docs/images/map-${theme}.png`), fullPage: true });
  }
}

/** @type {(theme: "light" | "dark", width: number) => Promise<void>} */
async function takePages(theme, width) {
  const page = await open(theme, width);
  /** @param {string} name */
  const isWanted = (name) => wanted.includes("all") || wanted.includes(name);
  /** @param {string} name */
  const take = async (name) =>
    page.screenshot({
      path: join(root, `screenshots/${name}-${theme}-${width}.png`),
      fullPage: (await page.getByRole("dialog").count()) === 0,
    });
  await page.goto(site.url);
  await page.getByLabel("Token").fill(site.token);
  if (isWanted("sign-in")) await take("sign-in");
  await page.getByRole("button", { name: "Sign in" }).click();
  await settled(page);
  for (const name of Object.keys({ ...PAGES, ...SCENES }).filter(isWanted)) {
    await (SCENES[name]?.(page) ?? page.goto(site.url + PAGES[name]));
    await settled(page);
    await take(name);
  }
}

try {
  await furnish(site, { hasTrouble: wanted.length > 0 });
  if (wanted.length === 0) await takeTheMap();
  for (const theme of wanted.length ? /** @type {const} */ (["light", "dark"]) : []) {
    for (const width of [1280, 1920]) await takePages(theme, width);
  }
} finally {
  await Promise.all([site.stop(), browser.close()]);
}
