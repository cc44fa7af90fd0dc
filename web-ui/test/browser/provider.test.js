// Signing in through oidc-provider, an OpenID provider that others wrote.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import Provider from "oidc-provider";
import { launch, Site } from "../site.js";

const PEOPLE = { engineer: ["lunch", "ml"], "on-call": ["ml", "ops"], visitor: ["lunch"] };
const GROUPS = [
  { name: "ops", role: "operator", rights: ["force"] },
  { name: "ml", role: "user", tenant: "vision" },
];

/** `person` is whoever is at the provider's sign-in page. With nobody, they cancel. */
async function begin(t, { secret = "a secret: 100%", groupsInIdToken = false } = {}) {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const issuer = `http://127.0.0.1:${server.address().port}`;
  const oidc = { issuer, client_id: "laneyard", client_secret: secret, groups: GROUPS };
  const [site, browser] = await Promise.all([Site.director({ oidc }), launch()]);
  t.after(() => Promise.all([site.stop(), browser.close().then(() => server.close())]));
  await site.sh(`laneyard tenants create vision --ca ${site.ca}`);

  const provider = new Provider(issuer, {
    clients: [
      {
        client_id: "laneyard",
        client_secret: "a secret: 100%",
        redirect_uris: [`${site.url}/oidc/callback`],
      },
    ],
    claims: { openid: ["sub"], profile: ["preferred_username"], groups: ["groups"] },
    conformIdTokenClaims: !groupsInIdToken,
    pkce: { required: () => true },
    // Its own sign-in page fetches fonts from outside.
    features: { devInteractions: { enabled: false } },
    findAccount: (_, sub) => ({
      accountId: sub,
      claims: () => ({ sub, preferred_username: sub, groups: PEOPLE[sub] }),
    }),
  });
  let person;
  const serve = provider.callback();
  server.on("request", async (request, response) => {
    if (!request.url.startsWith("/interaction/")) return serve(request, response);
    if (!person) return provider.interactionFinished(request, response, { error: "access_denied" });
    const grant = new provider.Grant({ accountId: person, clientId: "laneyard" });
    grant.addOIDCScope("openid profile groups");
    const result = { login: { accountId: person }, consent: { grantId: await grant.save() } };
    return provider.interactionFinished(request, response, result);
  });

  async function visit(who, path) {
    person = who;
    const page = await (await browser.newContext({ ignoreHTTPSErrors: true })).newPage();
    const reply = await page.goto(site.url + path);
    return { page, reply, text: await page.locator("body").innerText() };
  }
  async function whoami(who, query = "") {
    const { text } = await visit(who, `/oidc/login?token${query}`);
    const flags = `--ca ${site.ca} --token ${text.match(/ly_\w+/)[0]} --output json`;
    const { person, tenant, role, rights, expires_at } = JSON.parse(
      await site.sh(`laneyard whoami ${flags}`),
    );
    assert.ok(Date.parse(expires_at) <= Date.now() + 12 * 3600_000);
    return [person, tenant, role, ...rights].join(" ");
  }
  return { site, visit, whoami };
}

test("a person signs in to the console, and the link is no use a second time", async (t) => {
  const { site, visit } = await begin(t);
  const { page } = await visit("engineer", "/");
  const callback = page.waitForRequest((it) => it.url().startsWith(`${site.url}/oidc/callback`));
  await page.getByRole("link", { name: "Use single sign-on" }).click();
  await page.getByText("engineer").first().waitFor();
  assert.equal(page.url(), `${site.url}/`);

  const stolen = await visit("visitor", (await callback).url().slice(site.url.length));
  assert.equal(stolen.reply.status(), 403);
  assert.match(stolen.text, /did not begin that sign-in/);
});

for (const groupsInIdToken of [false, true]) {
  test(`groups in the ${groupsInIdToken ? "ID token" : "user info"} give roles`, async (t) => {
    const { visit, whoami } = await begin(t, { groupsInIdToken });
    assert.equal(await whoami("engineer"), "engineer vision user");
    assert.equal(await whoami("on-call"), "on-call default operator force");
    assert.equal(await whoami("on-call", "&tenant=vision"), "on-call vision user");
    for (const [who, query, why] of [
      ["engineer", "tenant=default", /has a role in default/],
      ["visitor", "", /none of your groups \(lunch\)/],
      [undefined, "", /access_denied/],
    ]) {
      const { reply, text } = await visit(who, `/oidc/login?${query}`);
      assert.equal(reply.status(), 403);
      assert.match(text, why);
    }
  });
}

test("a wrong client secret lets nobody in, and says why", async (t) => {
  const { visit } = await begin(t, { secret: "another" });
  assert.match((await visit("on-call", "/oidc/login?token")).text, /invalid_client/);
});
