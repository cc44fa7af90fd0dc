// Every page: that all can use it, and that nobody's words can take it over.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { PAGES, Site, furnish } from "../site.js";
import { Visit } from "./visit.js";

const CAPTURE = join(import.meta.dirname, "../capture.txt");

test("axe finds nothing serious on any page in either theme, and none scrolls sideways", async (t) => {
  const site = await Site.demo(["--instant"]);
  await furnish(site);
  const visit = await Visit.signedIn(t, site);
  const { page } = visit;
  for (const path of Object.values(PAGES)) {
    await visit.turnTo(path);
    if (path === "/doctor") {
      await page.getByLabel("Choose a file…").setInputFiles(CAPTURE);
      await visit.see("ACS redirects", visit.panel("PCI tree"));
    }
    for (const colorScheme of ["light", "dark"]) {
      await page.emulateMedia({ colorScheme });
      await visit.audit();
    }
    const cut = () =>
      [document.documentElement, ...document.querySelectorAll(".scroll")].filter(
        (it) => it.scrollWidth > it.clientWidth,
      );
    assert.deepEqual(await page.evaluate(cut), [], path);
  }
});

const MARKUP = `<img src=x onerror=alert(1)><b id=owned>'"`;
const FORMULA = `=HYPERLINK("http://x",A1);@SUM(1)`;

test("markup and formulas stay text on every page, and in every export", async (t) => {
  const rack = {
    hosts: [{ name: "h1", labels: { "-k": FORMULA, note: MARKUP } }],
    chassis: [
      {
        name: "box",
        devices: [
          { kind: "gpu", model: MARKUP, count: 2 },
          { kind: "gpu", model: FORMULA },
          { kind: "nvme", model: MARKUP, count: 3 },
          { kind: "memory", size: "64GiB" },
        ],
      },
    ],
  };
  const site = await Site.demo(["--instant"], rack);
  const labels = { "-k": FORMULA, note: MARKUP };
  await site.api("PUT", "volumes/v", { drives: 1, labels });
  await site.api("PUT", "regions/r", { size: "1GiB", labels });
  const devices = [{ kind: "gpu", ids: ["gpu-1", "gpu-3"] }];
  await site.api("PUT", "compositions/c?wait=1m", { hosts: ["h1"], devices, labels });
  await site.api("POST", "devices/gpu-2/quarantine", { reason: MARKUP });
  await site.api("POST", "devices/nvme-3/quarantine", { reason: FORMULA });
  await site.api("PUT", "fabrics/pcie/chassis/box/maintenance", { reason: MARKUP });
  await site.api("PUT", "compositions/q?queue=true", {
    hosts: ["h1"],
    devices: [{ kind: "gpu", ids: ["gpu-2"] }],
    labels,
  });
  const visit = await Visit.signedIn(t, site);
  const { page } = visit;
  async function isText(within) {
    await visit.see(MARKUP, within);
    assert.equal(await page.locator("#owned, img[src=x]").count(), 0, page.url());
  }

  const lists = ["compositions", "volumes", "regions", "devices", "hosts", "history"];
  const details = [
    "compositions/c",
    "compositions/c/resize",
    "volumes/v",
    "regions/r",
    "devices/gpu-2",
    "hosts/h1",
    "fabrics/pcie",
    "compositions/q",
    "queue",
    "usage",
  ];
  for (const path of ["", "map?composition=c", ...details, ...lists]) {
    await visit.turnTo(`/${path}`);
    await isText();
    if (!lists.includes(path)) continue;
    const file = await visit.exported();
    assert.ok(file.includes(MARKUP.replaceAll('"', '""')) && file.includes("HYPERLINK"), path);
    assert.doesNotMatch(file, /(^\ufeff|\n|",|;)"?[=+@-]/, path);
  }
  await visit.turnTo("/usage");
  for (const name of ["By tenant and model", "Idle now"]) {
    const file = await visit.exported(visit.panel(name));
    // The simulator puts its models in capitals.
    assert.ok(file.includes(MARKUP.toUpperCase().replaceAll('"', '""')), name);
    assert.ok(file.includes(`"'=HYPERLINK`), name);
  }
  await visit.turnTo("/devices/gpu-2");
  await visit.press("Admit…");
  await isText(visit.dialog);

  await visit.turnTo("/doctor");
  const capture = readFileSync(CAPTURE, "utf8").replaceAll(
    "Device [8086:352a]",
    `${MARKUP} [8086:fffe]`,
  );
  await page.getByLabel("Paste a capture").fill(capture);
  await visit.press("Examine");
  await isText(visit.panel("PCI tree"));

  visit.expect(404, "devices/");
  await visit.open(`/devices/${encodeURIComponent(MARKUP)}`);
  await isText();

  // Were a page ever to slip, the policy would still stand in the way.
  visit.excuses.push(/TrustedHTML/);
  await assert.rejects(
    page.evaluate((text) => (document.body.innerHTML = text), MARKUP),
    /TrustedHTML/,
  );
});

test("a list's search, filters and page are in its address, and the export has every page", async (t) => {
  const visit = await Visit.signedIn(t, await Site.demo(["--instant", "--racks", "3"]));
  const { page } = visit;
  await visit.follow("Devices");
  await visit.see("100 rows on this page");
  assert.equal((await visit.exported()).trim().split("\r\n").length, 151);
  await visit.press("Next");
  await visit.see("50 rows on this page");
  await page.getByLabel("Kind").selectOption("gpu");
  await page.getByLabel("Search").fill("l40s R2-");
  await visit.see(/^4 rows$/);
  await page.reload();
  await visit.see(/^4 rows$/);
  assert.equal(await page.getByLabel("Search").inputValue(), "l40s R2-");
  assert.equal((await visit.exported()).match(/"L40S"/g).length, 4);
  await page.getByLabel("State").selectOption("claimed");
  await visit.press("Clear the filters");
  await visit.see("100 rows on this page");
  assert.equal(await page.getByLabel("Search").inputValue(), "");
});

test("the map lights a composition's paths, and composes picked slots by keyboard", async (t) => {
  const site = await Site.demo(["--instant", "--racks", "2"]);
  await site.sh("laneyard compose wide --host node-1 --gpu 12:H100 --storage /data,drives=6");
  const visit = await Visit.signedIn(t, site);
  const { page } = visit;
  await visit.follow("Map");
  await visit.press("wide");
  await visit.see("Narrowest:");
  const { claims, paths } = await site.api("GET", "compositions/wide");
  const lit = await page
    .locator(".slot.lit")
    .evaluateAll((all) => all.map((it) => it.dataset.device));
  assert.deepEqual(lit.sort(), claims.map((it) => it.device).sort());
  // The host's cable, and one to each of the two chassis.
  assert.equal(await page.locator("path.lit").count(), 3);
  assert.equal(await page.locator("path.narrowest").count(), 1);
  assert.ok(paths.some((it) => it.switches.length === 3));

  await page.getByLabel("Rack", { exact: true }).selectOption("r2-cxl");
  const slots = page.getByRole("group", { name: "Chassis r2-chassis-3" }).getByRole("button");
  await slots.first().focus();
  for (const key of ["Space", "Tab", "Tab", "Enter"]) await page.keyboard.press(key);
  const picked = await Promise.all([0, 2].map((at) => slots.nth(at).getAttribute("data-device")));
  await page.getByRole("link", { name: "Compose these" }).press("Enter");
  await visit.see("2 GPUs in all");
  await page.getByLabel("Name", { exact: true }).pressSequentially("picked");
  await visit.see("name: picked");
  await page.locator("[aria-busy=true]").waitFor({ state: "detached" });
  await page.keyboard.press("Enter");
  await visit.state("ready");
  const made = await site.api("GET", "compositions/picked");
  assert.deepEqual(
    made.claims.map((it) => it.device),
    picked,
  );
});

test("the copied YAML and command ask for just what the form does", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh("laneyard regions create kv --size 8GiB");
  const visit = await Visit.signedIn(t, site, {
    permissions: ["clipboard-read", "clipboard-write"],
  });
  const { page } = visit;
  await visit.follow("Compose");
  await page.getByLabel("Name", { exact: true }).fill("007");
  await page.getByLabel("Model").selectOption("H100 PCIe");
  for (const what of ["memory", "a region", "scratch", "a label"]) await visit.press(`Add ${what}`);
  await page.getByLabel("At least").fill("10 TB");
  await page.getByLabel("Lease").fill("1h 30m");
  await page.getByLabel("Wait in the queue").check();
  await page.getByLabel("Give up after").fill("2 days");
  const note = `it's $(touch owned) \`x\` "y" #z, {a: no} \\ é`;
  await page.getByRole("textbox", { name: "Label" }).fill(`-n=${note}`);
  // None of it is lost to a look at another page, or to a reload.
  await page.getByRole("link", { name: /^node-1 / }).click();
  await visit.state("online");
  await page.goBack();
  await page.reload();
  await visit.see("It fits");
  async function copy(form, what) {
    await visit.press(form);
    await visit.press(`Copy the ${what}`);
    await visit.see("Copied");
    return page.evaluate(() => navigator.clipboard.readText());
  }
  const [yaml, flags] = [await copy("YAML", "YAML"), await copy("Command", "command")];
  await visit.press("Compose");
  await visit.state("ready");
  const { etag, spec } = await site.api("GET", "compositions/007");
  assert.equal(spec.labels["-n"], note);
  assert.equal(spec.lease, "1h 30m");
  assert.match(flags, /--queue-for '2 days'/);

  await visit.follow("Resize");
  await visit.see("It fits");
  const file = await copy("Command", "command");
  assert.match(flags, /^laneyard compose/);
  assert.match(file, /^laneyard apply/);
  await site.sh(`${flags}\n${file}\nlaneyard apply -f - <<'END'\n${yaml}END\ntest ! -e owned`);
  assert.equal((await site.api("GET", "compositions/007")).etag, etag);
});
