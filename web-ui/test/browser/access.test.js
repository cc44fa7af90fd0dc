// Sessions, as a browser keeps them.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { Site, settled } from "../site.js";
import { Visit } from "./visit.js";

test("over TLS, no script can read the token or the cookie, and signing out ends it", async (t) => {
  const site = await Site.director();
  const visit = await Visit.begin(t, site, { ignoreHTTPSErrors: true });
  const { page, context } = visit;
  visit.expect(401, "session");
  await page.goto(`${site.url}/hosts#token=ly_wrong`);
  await visit.see("The token is wrong");
  await page.getByLabel("Token").fill(` ${site.token} `);
  await visit.press("Sign in");
  await visit.see("No hosts yet");
  await visit.follow("Overview");
  await visit.see("No fabric has reported yet");

  const [cookie] = await context.cookies();
  assert.deepEqual([cookie.httpOnly, cookie.secure, cookie.sameSite], [true, true, "Strict"]);
  const readable = await page.evaluate(() =>
    JSON.stringify([document.cookie, localStorage, sessionStorage, location.href]),
  );
  assert.ok(!readable.includes(site.token) && !readable.includes(cookie.value));
  await page.reload();
  await settled(page);

  visit.expect(401, "");
  const other = await context.newPage();
  await other.goto(site.url);
  await settled(other);
  await visit.press("Sign out", page);
  await Promise.all([page, other].map((tab) => tab.getByLabel("Token").waitFor()));
  assert.deepEqual(await context.cookies(), []);
});

test("a page on another port, which the cookie is sent to, can forge nothing", async (t) => {
  const site = await Site.demo(["--instant"]);
  const visit = await Visit.signedIn(t, site);
  assert.equal(visit.page.url(), `${site.url}/`);
  let cookie;
  const neighbour = createServer((request, response) => {
    cookie = request.headers.cookie;
    response.setHeader("Content-Type", "text/html").end();
  });
  t.after(() => neighbour.close());
  await once(neighbour.listen(0, "127.0.0.1"), "listening");

  visit.excuses.push(/^outside: /, /CORS/, /Failed to load resource/);
  await visit.page.goto(`http://127.0.0.1:${neighbour.address().port}/`);
  const target = `${site.url}/api/v1/devices/gpu-1/quarantine`;
  await visit.page.evaluate(async (address) => {
    const request = { method: "POST", credentials: "include" };
    await fetch(address, { ...request, mode: "no-cors" }).catch(() => {});
    await fetch(address, { ...request, headers: { "X-CSRF-Token": "" } }).catch(() => {});
  }, target);
  assert.match(cookie, /^laneyard-/);
  const replay = await fetch(target, { method: "POST", headers: { cookie, "X-CSRF-Token": "" } });
  assert.equal(replay.status, 401);
  assert.equal((await site.api("GET", "devices/gpu-1")).state, "free");
});

test("a user sees the pool change but no other tenant, until their token is revoked", async (t) => {
  const site = await Site.demo(["--instant"]);
  const token = await site.sh(`laneyard tenants create vision >/dev/null
    laneyard compose ours --tenant vision --host node-2 --nic 1 >/dev/null
    laneyard tokens create ci --tenant vision`);
  const visit = await Visit.signedIn(t, site);
  const { page } = visit;
  await visit.follow("Compositions");
  await page.getByLabel("Tenant").selectOption("vision");
  await visit.follow("ours");
  await visit.state("ready");

  await page.goto(`${site.url}/map#token=${token}`);
  await visit.see("vision/ci", page);
  await settled(page);
  await site.sh("laneyard compose secret --host node-1 --device gpu-1 --memory 8GiB");
  await page.getByRole("link", { name: /^gpu-1 .*claimed/ }).click();
  await visit.see("It is another tenant's");
  assert.equal(await page.getByRole("main").getByRole("button").count(), 0);
  for (const path of ["/", "/map", "/devices", "/devices/memory-1", "/hosts/node-1", "/history"]) {
    await visit.turnTo(path);
    assert.doesNotMatch(await page.content(), /secret/, path);
  }

  visit.expect(401, "");
  await site.sh("laneyard tokens revoke ci --tenant vision");
  await visit.see("Your session has ended");
});

/** An OpenID provider that vouches for one person without asking. */
async function provider(t, claims) {
  let nonce;
  const server = createServer((request, response) => {
    const { pathname, searchParams: query } = new URL(request.url, issuer);
    if (pathname === "/authorize") {
      nonce = query.get("nonce");
      const back = `${query.get("redirect_uri")}?code=c&state=${query.get("state")}`;
      // From a page of its own, so that the way back begins on another site.
      return response
        .setHeader("Content-Type", "text/html")
        .end(`<link rel="icon" href="data:,"><a href="${back}">Allow</a>`);
    }
    const all = { iss: issuer, aud: "console", sub: "1", exp: 2 ** 32, nonce, ...claims };
    const id_token = `e30.${Buffer.from(JSON.stringify(all)).toString("base64url")}.`;
    const ends = {
      authorization_endpoint: `${issuer}/authorize`,
      token_endpoint: `${issuer}/token`,
    };
    response.end(JSON.stringify(pathname === "/token" ? { id_token } : { issuer, ...ends }));
  });
  t.after(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const issuer = `http://127.0.0.1:${server.address().port}`;
  return issuer;
}

test("single sign-on comes back to the page that was wanted, and a false link ends nothing", async (t) => {
  const person = "Ada <b id=owned>";
  const issuer = await provider(t, { preferred_username: person, groups: ["staff"] });
  const groups = [{ name: "staff", role: "admin" }];
  const site = await Site.director({
    oidc: { issuer, client_id: "console", client_secret: "s", groups },
  });
  const visit = await Visit.begin(t, site, { ignoreHTTPSErrors: true });
  const { page, context } = visit;
  visit.excuses.push(new RegExp(`^outside: ${issuer}/`));
  await page.goto(`${site.url}/tokens`);
  await visit.see("Use single sign-on");
  await visit.audit();
  await visit.follow("Use single sign-on");
  await visit.follow("Allow");
  await page.getByRole("row", { name: `yours ${person} admin` }).waitFor();
  await visit.see(`default/${person}`, page);
  assert.equal(page.url(), `${site.url}/tokens`);
  assert.equal(await page.locator("#owned").count(), 0);

  visit.expect(401, "whoami");
  await page.goto(`${site.url}/hosts#csrf=wrong`);
  await visit.see("No hosts yet");
  assert.equal(page.url(), `${site.url}/hosts`);

  visit.excuses.push(/favicon\.ico/);
  const [tab] = await Promise.all([context.waitForEvent("page"), visit.follow("CLI token")]);
  await visit.follow("Allow", tab);
  await tab.getByText(/ly_\w+/).waitFor();
  await tab.close();

  visit.expect(401, "");
  await visit.press("Sign out", page);
  await visit.see("Use single sign-on");
  await page.goto(`${site.url}/#csrf=wrong`);
  await visit.see("You are signed out");
});
