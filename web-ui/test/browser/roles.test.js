// What each role and right is offered. An offer that the director refuses fails a test, as any
// reply that is not a success does.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PAGES, Site, furnish } from "../site.js";
import { Visit } from "./visit.js";

async function sidebar({ page }) {
  const all = await page.locator(".sidebar").getByRole("link").allInnerTexts();
  return all.map((it) => it.trim());
}

test("a viewer can open every page of their tenant, and is offered no change", async (t) => {
  const site = await Site.demo(["--instant"]);
  await furnish(site);
  const visit = await Visit.begin(t, site);
  const { page } = visit;
  await visit.become(await site.sh("laneyard tokens create eyes --role viewer"));
  const links = await sidebar(visit);
  assert.deepEqual(
    ["Compose", "Tokens", "Tenants", "Quota"].filter((it) => links.includes(it)),
    ["Quota"],
  );
  assert.equal(await page.getByLabel("Tenant", { exact: true }).count(), 0);

  for (const path of Object.values({ ...PAGES, tenant: "/tenants/default" })) {
    await visit.turnTo(path);
    const words = await page.getByRole("main").locator("button, .button").allInnerTexts();
    const changes = words.filter((it) => /…\s*$|Compose|Resize|Change|Try again/.test(it));
    // The doctor changes nothing.
    assert.deepEqual(
      changes.map((it) => it.trim()),
      path === "/doctor" ? ["Choose a file…"] : [],
      path,
    );
    assert.equal(await page.locator("button.slot").count(), 0, path);
    assert.doesNotMatch(await page.content(), /sweep|speech|weights|Directors/, path);
    if (/compose$|resize$|tokens$/.test(path)) await visit.see("Your role does not allow this");
  }
  await visit.audit();
});

test("users, operators and auditors are offered what their role and rights allow", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh(`laneyard tenants create vision
    laneyard compose job --tenant vision --host node-1 --gpu 1 --nvme 1 --lease 8h
    laneyard compose bare --tenant vision --host node-1 --gpu 1
    laneyard volumes create set --tenant vision --drives 1`);
  const visit = await Visit.begin(t, site);
  const { page } = visit;
  const become = async (flags) =>
    visit.become(await site.sh(`laneyard tokens create t${Date.now()} ${flags}`));
  const [job, bare, volume] = ["compositions/job", "compositions/bare", "volumes/set"].map(
    (it) => `/${it}?tenant=vision`,
  );
  const edits = ["Resize", "Move devices…", "Remove devices…"];
  const upkeep = ["Show on the map", "Maintenance…", "Quarantine…"];
  async function mayForce() {
    await visit.turnTo(job);
    await visit.press("Decompose…");
    await visit.see("This cannot be undone", visit.dialog);
    const count = await visit.dialog.getByLabel("Force it").count();
    await visit.press("Cancel", visit.dialog);
    return count > 0;
  }

  await become("--tenant vision");
  assert.deepEqual(await visit.offers(job), ["Renew…", ...edits, "Decompose…"]);
  assert.deepEqual(await visit.offers(volume), ["Compose with it", "Delete…"]);
  assert.deepEqual(await visit.offers("/devices/gpu-9"), ["Show on the map"]);
  assert.deepEqual(await visit.offers("/hosts/node-2"), ["Compose on it"]);
  assert.deepEqual(await visit.offers("/tenants/vision"), ["Its compositions"]);
  assert.equal(await mayForce(), false);
  await become("--tenant vision --rights force");
  assert.equal(await mayForce(), true);

  await become("--role viewer --rights audit");
  await page.getByLabel("Tenant", { exact: true }).selectOption("vision");
  assert.deepEqual(await visit.offers(job), []);
  assert.deepEqual(await visit.offers("/tenants"), ["Export CSV"]);

  await become("--role operator");
  await visit.see("leader", visit.panel("Directors"));
  assert.ok(!(await sidebar(visit)).includes("Tokens"));
  assert.deepEqual(await visit.offers(job), edits);
  await visit.press("Remove devices…");
  await visit.dialog.getByLabel(/^nvme-/).check();
  await visit.see("erasing what another tenant holds", visit.dialog);
  assert.ok(await visit.dialog.getByRole("button", { name: "Remove" }).isDisabled());
  assert.deepEqual(await visit.offers(volume), ["Compose with it"]);
  assert.deepEqual(await visit.offers("/devices/gpu-9"), upkeep);
  assert.deepEqual(await visit.offers("/fabrics/pcie"), ["Show on the map"]);
  assert.deepEqual(await visit.offers("/hosts/node-1"), ["Maintenance…", "Settings…"]);
  await visit.see("node-1 is serving another tenant");
  visit.expect(404, "compositions/bare");
  await visit.turnTo(bare);
  await visit.press("Decompose…");
  await visit.destroy("1 GPU will be taken back", "bare", "Decompose");
  await visit.see("It is decomposed");

  await become("--role operator --rights erase");
  assert.deepEqual(await visit.offers(job), ["Renew…", ...edits, "Decompose…"]);
  assert.deepEqual(await visit.offers("/devices/gpu-9"), [...upkeep, "Reset…"]);
  assert.deepEqual(await visit.offers("/fabrics/pcie"), ["Show on the map", "Erase new drives…"]);
  assert.equal(await mayForce(), false);
});
