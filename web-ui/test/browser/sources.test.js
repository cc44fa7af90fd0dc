// Sources, the progress of copies, and sizing.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Site } from "../site.js";
import { Visit } from "./visit.js";

test("a store is defined, staged from and sent to, and its secret is never shown", async (t) => {
  const site = await Site.demo();
  const visit = await Visit.signedIn(t, site);
  const { page, dialog } = visit;
  await visit.turnTo("/sources");
  await visit.press("New source…");
  await dialog.getByLabel("Name").fill("lake");
  await dialog.getByLabel("Options").fill("access_key=AKIA, region=eu-west-1");
  await dialog.getByLabel("Secret key").fill("first-hush");
  await dialog.getByLabel("Address").fill("https://s3.example.org/lake");
  await visit.agree("Create");
  await visit.see("Set, and never shown");
  await visit.press("New secret…");
  await dialog.getByLabel("Access key").fill("AKIB");
  await dialog.getByLabel("Secret key").fill("second-hush");
  await visit.agree("Replace");
  await visit.see("AKIB");
  assert.doesNotMatch(await page.content(), /hush/);

  await visit.follow("Compose with it");
  await page.getByLabel("Name", { exact: true }).fill("a");
  await page.getByLabel("Stage in from").fill("lake/set");
  await visit.see("It fits");
  visit.expect(400, "compositions/a");
  await page.getByLabel("Checkpoints to").fill("lake/run");
  await visit.see("no staged data can pass for one");
  await page.getByLabel("Their folder").fill("out");
  await visit.see("It fits");
  await visit.press("Compose");
  const copies = visit.panel("Staging and checkpoints");
  await visit.see("done", copies);
  await visit.see("1,024 objects (simulated)", copies);

  await visit.state("ready");
  const [host] = (await site.api("GET", "compositions/a")).hosts;
  await site.sh(`laneyard demo fault outage ${host}; laneyard demo fault checkpoint ${host}`);
  await visit.see("1 unsent", copies);
  await visit.audit();
  await site.sh(`laneyard demo fault outage ${host} --clear`);
  // Progress changes no record, and must show all the same.
  await visit.see(/[1-9]\d* GB of 40 GB/, copies);
});

test("sizing answers as it is typed", async (t) => {
  const visit = await Visit.signedIn(t, await Site.demo(["--instant"]));
  await visit.turnTo("/sizing");
  await visit.see("cannot");
  await visit.page.getByLabel("Drives", { exact: true }).fill("16");
  await visit.page.locator(".notice.tone-good").waitFor();
});
