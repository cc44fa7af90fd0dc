// What operators change through dialogs, and what they must type first.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Site } from "../site.js";
import { Visit } from "./visit.js";

test("a composition's devices are moved, removed, verified and taken by force", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh(`laneyard compose a --host node-1 --device gpu-1,gpu-2,nvme-5 --storage /data,drives=1
    laneyard compose b --host node-2`);
  const visit = await Visit.signedIn(t, site);
  const { page, dialog } = visit;
  await visit.turnTo("/compositions/a");

  await visit.press("Move devices…");
  await dialog.getByLabel("gpu-2").check();
  await dialog.getByLabel("To", { exact: true }).selectOption("b");
  await visit.agree("Move");
  await visit.see("3 of 3 ready");
  assert.equal((await site.api("GET", "devices/gpu-2")).composition, "b");

  await visit.press("Remove devices…");
  await dialog.getByLabel("nvme-5").check();
  await visit.destroy("Everything on nvme-5 will be erased", "a", "Remove");
  await visit.see("2 of 2 ready");

  await visit.press("Verify…");
  await visit.agree("Verify");
  await visit.see("measured:");

  // Someone else's change must not be undone by a form that was opened before it.
  visit.expect(412, "compositions/a");
  await visit.follow("Resize");
  await visit.see("It fits");
  await site.sh("laneyard resize a --nic 1");
  await visit.press("Start again from how it is now");
  await visit.see("kind: nic");
  await visit.press("Remove storage entry 1");
  await visit.see("This would erase data");
  await visit.press("Resize");
  await visit.destroy(/Everything on nvme-\d+ will be erased/, "a", "Erase and resize");
  await visit.see("2 of 2 ready");

  visit.expect(404, "compositions/a");
  await site.sh("laneyard demo fault job gpu-1; laneyard decompose a --no-wait");
  await visit.see("its user to let go");
  await visit.press("Force…");
  await page.keyboard.press("Escape");
  await dialog.waitFor({ state: "detached" });
  await page.keyboard.press("Enter");
  await visit.destroy("may crash", "a", "Force");
  await visit.see("It is decomposed");
});

test("devices are withheld, erased and adopted, and a dead host is reclaimed", async (t) => {
  const site = await Site.demo(["--instant"]);
  const visit = await Visit.signedIn(t, site);
  const { dialog } = visit;

  await visit.turnTo("/devices/nvme-1");
  await visit.press("Maintenance…");
  await dialog.getByLabel("Reason").fill("a new fan");
  await visit.agree("Begin maintenance");
  await visit.state("maintenance");
  await visit.press("End maintenance…");
  await visit.agree("End maintenance");
  await visit.press("Quarantine…");
  await visit.agree("Quarantine");
  await visit.state("quarantined");
  await visit.press("Erase…");
  await visit.destroy("Everything on nvme-1 (", "nvme-1", "Erase");
  await visit.state("free");

  await site.sh("laneyard demo fault foreign gpu-5 node-3");
  await visit.turnTo("/devices/gpu-5");
  await visit.see("node-3", visit.panel("The switch's view"));
  await visit.see("Nothing claims it", visit.panel("The claim"));
  await visit.press("Adopt…");
  await dialog.getByLabel("Into composition").fill("found");
  await visit.agree("Adopt");
  await visit.see("its driver bound", visit.panel("The host's view"));
  await visit.see("found", visit.panel("The claim"));

  await site.sh("laneyard resize found --nvme 1; laneyard demo fault off node-3");
  await visit.see("its agent is offline", visit.panel("The host's view"));
  await visit.follow("node-3", visit.panel("The claim"));
  await visit.press("Reclaim…");
  await visit.destroy(/Everything on nvme-\d+ will be erased/, "node-3", "Reclaim");
  await visit.see("It has no pooled devices");
});

test("volumes and regions are created, and deleted only by name", async (t) => {
  const visit = await Visit.signedIn(t, await Site.demo(["--instant"]));
  for (const [noun, loss] of [
    ["volume", /Everything on nvme-\d+ will be erased/],
    ["region", "All 256 GiB of its contents"],
  ]) {
    visit.expect(404, `${noun}s/kept`);
    await visit.turnTo(`/${noun}s`);
    await visit.see(`No ${noun}s yet`);
    await visit.press(`New ${noun}…`);
    await visit.dialog.getByLabel("Name").fill("kept");
    await visit.see("It fits", visit.dialog);
    await visit.audit();
    await visit.agree("Create");
    await visit.state("idle");
    await visit.press("Delete…");
    await visit.destroy(loss, "kept", "Delete");
    await visit.see(`No ${noun}s yet`);
  }
});

test("forcing one host's release leaves the other host alone", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh("laneyard compose pair --host node-2,node-3 --gpu 1 --nvme 1");
  const on = async (host) => (await site.api("GET", `hosts/${host}`)).devices;
  const [kept, [gpu]] = [await on("node-2"), await on("node-3")];
  await site.sh(`laneyard demo fault job ${gpu}`);
  const visit = await Visit.signedIn(t, site);
  await visit.turnTo("/compositions/pair");
  await visit.press("Decompose…");
  await visit.dialog.getByLabel("Release").selectOption("node-3");
  await visit.destroy("1 GPU, 1 NVMe drive will be taken back", "pair", "Decompose");
  await visit.see("its user to let go");
  await visit.press("Force…");
  await visit.destroy("may crash", "pair", "Force");
  await visit.see("2 of 2 ready");
  assert.deepEqual([await on("node-2"), await on("node-3")], [kept, []]);
});

test("a restart is offered only for a host with a BMC", async (t) => {
  const hosts = [
    { name: "manual", hot_plug: false },
    { name: "wired", hot_plug: false, bmc: true },
  ];
  const chassis = [{ name: "box", devices: [{ kind: "gpu", count: 2 }] }];
  const site = await Site.demo(["--instant"], { hosts, chassis });
  await site.sh("laneyard compose both --host manual,wired --gpu 1 --no-wait");
  const visit = await Visit.signedIn(t, site);
  await visit.turnTo("/compositions/both");
  await visit.see("Shut down manual, wired.");
  await visit.press("Or allow a restart…");
  await visit.destroy("Every job on wired will be ended", "both", "Allow it");
  await visit.see("1 of 2 ready");

  await visit.follow("manual");
  await site.sh("laneyard demo fault off manual");
  await visit.press("It is off…");
  await visit.destroy("may crash", "manual", "It is off");
  await site.sh("laneyard hosts off manual; laneyard demo fault off manual --clear");
  await visit.follow("both");
  await visit.state("ready");
});

test("adopting a fabric after a restore names those who lose by it", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh(`laneyard compose stays --host node-1 --gpu 1; laneyard compose gone --host node-2 --gpu 1
    laneyard demo fault backup; laneyard decompose gone; laneyard demo fault restore`);
  const visit = await Visit.signedIn(t, site);
  await visit.follow(
    "pcie",
    visit.panel("Needs a person").getByRole("listitem").filter({ hasText: "pcie is frozen" }),
  );
  await visit.press("Adopt…");
  await visit.destroy("The record of default/gone is out of date", "pcie", "Adopt");
  await visit.state("adopted");
});
