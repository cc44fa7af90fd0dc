// An operator's day, from signing in to a restart of the director, without one reload.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Site } from "../site.js";
import { Visit } from "./visit.js";

test("compose, be refused, resize, meet a fault, decompose and outlast a restart", async (t) => {
  const site = await Site.demo();
  const visit = await Visit.begin(t, site);
  const { page } = visit;
  let loads = 0;
  page.on("load", () => loads++);
  const claims = async (name) => (await site.api("GET", `compositions/${name}`)).claims;
  const gpus = async (name) => (await claims(name)).filter((it) => it.kind === "gpu").length;

  await page.goto(site.url);
  await page.getByLabel("Token").waitFor();
  await visit.audit();
  await page.keyboard.type(site.token);
  await page.keyboard.press("Enter");
  await visit.see("Nothing is broken, stuck or undecided");

  // One GPU is held back, so that there is progress to watch.
  await site.sh("laneyard demo fault driver gpu-1");
  await visit.follow("Compose");
  await page.getByLabel("Name", { exact: true }).fill("train");
  await visit.press("By name");
  await visit.press("node-1");
  await page.getByLabel("Count").fill("4");
  await page.getByLabel("Model").selectOption("H100 PCIe");
  await visit.press("Add memory");
  await visit.press("Add scratch");
  await page.getByLabel("Drives", { exact: true }).fill("2");
  await visit.see("4 GPUs, 2 NVMe drives, 512 GiB of memory in all", visit.panel("Plan"));
  await visit.see("4 ready", visit.panel("Plan"));
  assert.equal(await page.locator(".slot.planned").count(), 7);
  assert.deepEqual((await site.api("GET", "compositions")).items, []);
  await visit.audit();
  await visit.press("Compose");
  await visit.state("composing");
  await visit
    .panel("Claims")
    .getByRole("row", { name: /^gpu-1 .*preparing 2 of 4 steps/ })
    .waitFor();
  await site.sh("laneyard demo fault driver gpu-1 --clear");
  await visit.state("ready");
  await visit.see("7 of 7 ready");
  await visit
    .panel("Mounts")
    .getByRole("row", { name: /\/data.*ready/ })
    .waitFor();
  await visit
    .panel("Paths from its GPUs")
    .getByRole("button", { name: /^ready PIX/ })
    .first()
    .click();
  await visit.see("PIX: at most one switch");
  await visit.audit();

  visit.expect(409, "compositions/(big|unnamed)\\?dry_run");
  await visit.follow("Compose");
  await page.getByLabel("Name", { exact: true }).fill("big");
  await page.getByLabel("Count").fill("18");
  await visit.see("needs 18 GPUs, but only 16 are available");
  assert.ok(await visit.panel("Plan").getByRole("button", { name: "Compose" }).isDisabled());
  await visit.audit();
  await visit.press("Use the nearest fit");
  await visit.see("16 GPUs in all");
  assert.equal(await page.getByLabel("Count").inputValue(), "16");
  await visit.press("Compose");
  await visit.state("ready");
  assert.equal(await gpus("big"), 16);

  await visit.follow("Resize");
  await page.getByLabel("Count").fill("2");
  await visit.see("Gives up");
  await visit.press("Resize");
  await visit.see("2 of 2 ready");
  assert.equal(await gpus("big"), 2);

  await visit.follow("Overview");
  await visit.see("Nothing is broken, stuck or undecided");
  const [{ device }] = await claims("train");
  await site.sh(`laneyard demo fault broken ${device}`);
  await visit.see(`${device} on node-1 waits for a fault to clear`, visit.panel("Needs a person"));
  await visit.audit();
  await visit.follow("train", visit.panel("Needs a person"));
  await visit.state("degraded");
  await site.sh(`laneyard demo fault broken ${device} --clear`);
  await visit.state("ready");

  visit.expect(404, "compositions/train");
  const drives = (await claims("train")).filter((it) => it.kind === "nvme").map((it) => it.device);
  await visit.press("Decompose…");
  await visit.see("The files in /data will be lost", visit.dialog);
  await visit.audit();
  await visit.destroy(`Everything on ${drives.join(", ")} will be erased`, "train", "Decompose");
  await visit.see("It is decomposed");

  await visit.follow("Compositions");
  await page.getByRole("row", { name: /^big ready/ }).waitFor();
  visit.expect("net::ERR_", "");
  await site.kill();
  await visit.see("Cut off from the director");
  assert.ok(await page.getByRole("row", { name: /^big ready/ }).isVisible());
  await visit.audit();
  await site.start();
  await site.sh("laneyard compose after --host node-5 --nic 1 --no-wait");
  await page.getByRole("row", { name: /^after ready/ }).waitFor();
  assert.equal(await page.getByText("Cut off").count(), 0);
  assert.equal(loads, 1);
});

test("a director that goes silent without hanging up is noticed too", async (t) => {
  const visit = await Visit.signedIn(t, await Site.demo(["--instant"]));
  visit.site.process.kill("SIGSTOP");
  await visit.see("Cut off from the director");
  visit.site.process.kill("SIGCONT");
  await visit.page.locator("[data-connection=live]").waitFor();
});
