// Sharing the pool: tenants, tokens, leases, the queue and usage.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Site } from "../site.js";
import { Visit } from "./visit.js";

const HOUR_MS = 3_600_000;

function assertIsAhead(time, hours) {
  const off = Date.parse(time) - Date.now() - hours * HOUR_MS;
  assert.ok(off <= 0 && off > -60_000, `${time} is not ${hours} h ahead`);
}

const row = (visit, name) => visit.page.getByRole("row", { name });

test("an admin makes a tenant, sees what it holds, and is refused a stale edit", async (t) => {
  const site = await Site.demo(["--instant"]);
  const visit = await Visit.signedIn(t, site);
  const { page, dialog } = visit;
  const limit = (at) => dialog.getByRole("group", { name: `limit ${at}` });
  await visit.follow("Tenants");
  await visit.press("New tenant…");
  await dialog.getByLabel("Name").fill("vision");
  for (let count = 0; count < 3; count++) await visit.press("Add a limit", dialog);
  await limit(2).getByLabel("Model").fill("H100");
  await limit(2).getByLabel("At most").fill("2");
  await limit(3).getByLabel("Of").selectOption("memory");
  await limit(3).getByLabel("At most").fill("1.5TiB");
  await visit.press("Remove limit 1", dialog);
  await dialog.getByLabel("Own hosts").fill("node-2, node-99");
  await dialog.getByLabel("Reserved devices").fill("gpu-1 nic-1");
  await dialog.getByLabel("Longest lease").fill("7");
  await visit.press("Create", dialog);
  await visit.see("Give 7 a unit", dialog);
  await dialog.getByLabel("Longest lease").fill("7d");
  visit.expect("404|412", "tenants/vision");
  await visit.press("Create", dialog);
  await visit.see("There is no host node-99", dialog);
  await visit.audit();
  await dialog.getByLabel("Own hosts").fill("node-2");
  await visit.agree("Create");
  await visit.see("7 days", visit.panel("Details"));
  const { settings } = await site.api("GET", "tenants/vision");
  assert.deepEqual(settings, {
    quota: [
      { kind: "gpu", model: "H100", count: 2 },
      { kind: "memory", size: 1.5 * 2 ** 40 },
    ],
    hosts: ["node-2"],
    devices: ["gpu-1", "nic-1"],
    max_lease: "7d",
    grace: null,
  });

  await site.sh("laneyard compose a --tenant vision --host node-2 --gpu 2:H100 --memory 512GiB");
  await row(visit, /H100 GPUs 2 of 2 reached/).waitFor();
  await row(visit, /memory 512 GiB of 1.5 TiB/).waitFor();
  await visit.press("Edit…");
  await limit(1).getByLabel("At most").fill("1");
  await visit.agree("Save");
  await row(visit, /H100 GPUs 2 of 1 over/).waitFor();
  settings.quota[0].count = 1;
  assert.deepEqual((await site.api("GET", "tenants/vision")).settings, settings);

  await visit.press("Edit…");
  await visit.press("Remove limit 2", dialog);
  await site.sh("laneyard tenants set vision --grace 1h");
  await visit.press("Save", dialog);
  await visit.see("Someone else has changed it", dialog);
  await visit.press("Cancel", dialog);
  // Until the page has the other change, a new edit would be just as stale.
  await visit.see("kept for 1 h after", visit.panel("Details"));
  await visit.press("Edit…");
  await visit.press("Remove limit 2", dialog);
  await visit.agree("Save");
  assert.equal((await site.api("GET", "tenants/vision")).settings.quota.length, 1);

  await visit.follow("nic-1");
  await visit.see("vision", visit.panel("Details"));
  await visit.turnTo("/hosts/node-2");
  await visit.see("It is closed to tenant default");
  for (const [tenant, count] of [
    ["default", 0],
    ["vision", 1],
  ]) {
    await visit.turnTo(`/map?tenant=${tenant}`);
    assert.equal(await page.locator("button[data-device=nic-1]").count(), count, tenant);
  }
});

test("a token's secret is shown once, works as it was made, and can be revoked", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh("laneyard tenants create vision");
  const visit = await Visit.signedIn(t, site);
  const { page, dialog } = visit;
  await visit.follow("Tokens");
  await visit.press("New token…");
  await dialog.getByLabel("Name").fill("night");
  await dialog.getByLabel("Tenant", { exact: true }).selectOption("vision");
  await dialog.getByLabel("Role").selectOption("admin");
  await dialog.getByLabel("Force.").check();
  await dialog.getByLabel("Valid for").fill("2d");
  await visit.audit();
  await visit.press("Create", dialog);
  await visit.see("Copy it now", dialog);
  const secret = await dialog.locator("pre").innerText();
  await visit.audit();
  await visit.agree("Done");
  await row(visit, /^night admin force .* in 47 h/).waitFor();
  const kept = await page.evaluate(() => JSON.stringify([localStorage, sessionStorage]));
  assert.ok(!(kept + (await page.content())).includes(secret));

  const whoami = () =>
    fetch(`${site.url}/api/v1/whoami`, { headers: { Authorization: `Bearer ${secret}` } });
  const { tenant, role, rights, expires_at } = await (await whoami()).json();
  assert.deepEqual([tenant, role, rights], ["vision", "admin", ["force"]]);
  assertIsAhead(expires_at, 48);

  // It cannot give the right that it lacks.
  await visit.become(secret, "/tokens");
  await visit.press("New token…");
  await dialog.getByLabel("Force.").waitFor();
  assert.equal(await dialog.getByLabel("Erase.").count(), 0);
  await visit.press("Cancel", dialog);
  visit.expect(401, "");
  await visit.press("Revoke…", row(visit, /^night/));
  await visit.destroy("You are signed in with it", "night", "Revoke");
  await visit.see("Your session has ended");
  assert.equal((await whoami()).status, 401);
});

test("a lease is asked for, warned of and renewed, and its scratch outlives it", async (t) => {
  const site = await Site.demo(["--instant"]);
  await site.sh("laneyard tenants set default --max-lease 2d");
  const visit = await Visit.signedIn(t, site);
  const { page, dialog } = visit;
  const end = async () => (await site.api("GET", "compositions/job")).expires_at;
  visit.expect(409, "compositions/job");
  await visit.follow("Compose");
  await page.getByLabel("Name", { exact: true }).fill("job");
  await visit.press("Add scratch");
  await visit.see("At most 2 days");
  await page.getByLabel("Lease").fill("30");
  await visit.see("Give each length of time a unit");
  await page.getByLabel("Lease").fill("3d");
  await visit.see("may end no more than");
  assert.equal(await page.getByRole("button", { name: "Wait in the queue" }).count(), 0);
  await page.getByLabel("Lease").fill("30m");
  await visit.see("in all, for 30 min");
  await visit.see("lease: 30m");
  await visit.press("Compose");
  await visit.state("ready");
  assertIsAhead(await end(), 0.5);

  // The longest lease can be had even by a browser whose clock is ahead.
  await page.clock.setFixedTime(Date.now() + 300_000);
  await visit.press("Renew the lease…");
  await dialog.getByLabel("New length").fill("10m");
  await visit.see("sooner than before", dialog);
  await dialog.getByLabel("New length").fill("2d");
  await visit.see("It would end in 2 days", dialog);
  await visit.audit();
  await visit.agree("Renew");
  assertIsAhead(await end(), 48);
  await page.getByRole("note").waitFor({ state: "detached" });
  await visit.see("lease ends in 47 h");
  await visit.follow("Compositions");
  await row(visit, /^job ready .* in 47 h/).waitFor();

  await site.sh("laneyard tenants set default --unset max-lease");
  await visit.follow("job");
  await visit.press("Renew…");
  await dialog.getByLabel("with no lease").check();
  await dialog.getByText("It would end").waitFor({ state: "detached" });
  await visit.agree("Renew");
  assert.equal(await end(), null);

  visit.expect(404, "compositions/job");
  await site.sh("laneyard renew job 2s");
  await visit.see("It is decomposed");
  await visit.follow("Volumes");
  await row(visit, /^job\.data idle .* in 23 h/).waitFor();
  await visit.follow("job.data");
  await visit.see("It will be deleted");

  // A raw drive has nothing to mount, so it is had back by its id.
  await site.sh("laneyard compose raw --host node-2 --device nvme-3 --lease 1s");
  await visit.follow("Volumes");
  await row(visit, /^raw\.nvme-3 idle/).waitFor();
  await visit.follow("raw.nvme-3");
  await visit.follow("Compose with it");
  await visit.see("ids: [nvme-3]");
  await visit.see("1 NVMe drive in all");
});

test("a request over the quota waits in the queue, and composes when its turn comes", async (t) => {
  const site = await Site.demo(["--instant"]);
  const token = await site.sh(`{ laneyard tenants create vision
    laneyard tenants set vision --gpu 4
    laneyard compose first --tenant vision --host node-2 --gpu 3:H100
    laneyard compose secret --host node-1 --nic 3
    laneyard compose hidden --host node-1 --nic 1 --queue --no-wait; } >/dev/null
    laneyard tokens create ci --tenant vision`);
  const visit = await Visit.signedIn(t, site);
  const { page, dialog } = visit;
  await visit.become(token, "/compose");
  visit.expect(409, "compositions/");
  await page.getByLabel("Name", { exact: true }).fill("next");
  await page.getByLabel("Count").fill("5");
  await visit.press("Wait in the queue");
  await visit.see("Waiting in the queue would not help");
  await page.getByLabel("Count").fill("2");
  await page.getByLabel("Give up after").fill("3h");
  await visit.see("name: next");
  await visit.see("It would be number 2 in the queue");
  await visit.audit();
  await visit.press("Join the queue");
  await visit.state("queued");
  await visit.see("may have 4 GPUs, and holds 3");
  await visit.see("gives up in 2 h 59 min");
  await visit.follow("Change the request");
  await page.getByLabel("Count").fill("3");
  await visit.see("3 GPUs on any host");
  await visit.press("Join the queue");
  await visit.follow("See the queue");
  await row(visit, /^2 next 3 GPUs on any host/).waitFor();
  assert.doesNotMatch(await page.content(), /hidden<|secret/);

  // Its turn comes while the dialog is open, so leaving would now be decomposing.
  await visit.press("Leave…");
  await site.sh("laneyard decompose first --tenant vision");
  await page.getByText("Nothing is waiting").waitFor();
  await visit.press("Leave the queue", dialog);
  await visit.see("It is no longer in the queue", dialog);
  await visit.turnTo("/compositions/next");
  await visit.state("ready");

  await site.sh(
    "laneyard compose brief --tenant vision --hosts 1 --gpu 2 --queue-for 1s --no-wait",
  );
  await visit.turnTo("/compositions/brief");
  await visit.see("It has waited in the queue for as long as it may");
  await visit.press("Try again");
  await dialog.getByLabel("Wait in the queue").check();
  await visit.see("It would be number 2", dialog);
  await visit.agree("Try again");
  await visit.state("queued");

  await visit.become(site.token, "/queue");
  await row(visit, /^2 vision\/brief/).waitFor();
  await visit.press("Leave…", row(visit, /^1 hidden/));
  await visit.agree("Leave the queue");
  await row(visit, /^1 vision\/brief/).waitFor();
});

test("usage is for the days in the address, and is exported as the API gives it", async (t) => {
  const site = await Site.demo(["--instant"]);
  const token = await site.sh(`{ laneyard tenants create vision
    laneyard compose gone --tenant vision --host node-2 --gpu 2:L40S
    laneyard compose held --host node-1 --gpu 3:H100
    sleep 2
    laneyard decompose gone --tenant vision; } >/dev/null
    laneyard tokens create eyes --tenant vision --role viewer`);
  const visit = await Visit.signedIn(t, site);
  const { page } = visit;
  const hours = visit.panel("By tenant and model");
  await visit.follow("Usage");
  await visit.press("Last 7 days");
  await row(visit, /^default GPUs H100/).waitFor();
  await row(visit, /^held 3 GPUs/).waitFor();
  const { items } = await site.api("GET", `usage${new URL(page.url()).search}`);
  const used = items.find((it) => it.tenant === "vision").hours;
  assert.ok((await visit.exported(hours)).includes(`"vision","gpu","L40S",${used},"device-hours"`));
  assert.equal((await visit.exported(visit.panel("Idle now"))).match(/"held"/g).length, 3);

  await page.getByLabel("From").fill("2020-01-01");
  await page.waitForURL(/from=2020-01-01/);
  await page.getByLabel("To", { exact: true }).fill("2020-01-31");
  await visit.see("Nothing was held on these days");
  await page.reload();
  await visit.see("Nothing was held on these days");

  await visit.turnTo("/history");
  await page.getByLabel("Since").fill("2999-01-01");
  await visit.see("Nothing matches");
  await page.getByLabel("Since").fill("2020-01-01");
  await visit.see("created tenant vision");

  await visit.become(token, "/usage");
  await row(visit, /^vision GPUs L40S/).waitFor();
  await visit.see("No composed device is idle");
  assert.doesNotMatch(await hours.innerText(), /default|H100/);
});
