// One visitor to the console, who notices whatever the browser complains of.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, before } from "node:test";
import axe from "axe-core";
import { launch, settled } from "../site.js";

let browser;
before(async () => (browser = await launch()));
after(() => browser.close());

export class Visit {
  complaints = [];
  excuses = [];

  /** The test fails at its end if there has been a complaint with no excuse. */
  static async begin(t, site, options = {}) {
    const visit = new Visit();
    const context = await browser.newContext({
      viewport: { width: 1280, height: 800 },
      ...options,
    });
    context.setDefaultTimeout(60_000);
    const page = await context.newPage();
    const note = (text) => visit.excuses.some((it) => it.test(text)) || visit.complaints.push(text);
    context.on(
      "console",
      (it) => ["error", "warning"].includes(it.type()) && note(`${it.text()} ${it.location().url}`),
    );
    context.on("weberror", (it) => note(it.error().stack));
    context.on("dialog", (it) => note(`a script has opened a box: ${it.message()}`));
    context.on(
      "request",
      (it) => new URL(it.url()).origin === site.url || note(`outside: ${it.url()}`),
    );
    visit.end = async () => {
      await context.close();
      await site.stop();
      assert.deepEqual(visit.complaints, []);
    };
    t.after(visit.end);
    return Object.assign(visit, { site, context, page });
  }

  /** By the link that the demo prints. */
  static async signedIn(t, site, options) {
    const visit = await Visit.begin(t, site, options);
    await visit.page.goto(site.console);
    await settled(visit.page);
    return visit;
  }

  /** Chromium logs every reply that is not a success, so a test must name those that it asks for. */
  expect(status, route) {
    this.excuses.push(new RegExp(`^Failed to load resource: .*(${status}).*/api/v1/${route}`));
  }

  async open(path) {
    await this.page.goto(this.site.url + path);
    await settled(this.page);
  }

  /** As a click would, with no new load of the page. */
  async turnTo(path) {
    await this.page.evaluate(async (address) => {
      (await import("/assets/lib/router.js")).go(address);
      await new Promise(requestAnimationFrame);
    }, path);
    await settled(this.page);
  }

  get dialog() {
    return this.page.getByRole("dialog");
  }

  panel(name) {
    return this.page.getByRole("region", { name, exact: true });
  }

  press(name, within = this.page.getByRole("main")) {
    return within.getByRole("button", { name, exact: true }).click();
  }

  follow(name, within = this.page) {
    return within.getByRole("link", { name, exact: true }).first().click();
  }

  see(text, within = this.page.getByRole("main")) {
    return within.getByText(text).first().waitFor();
  }

  /** Waits for the badge beside the page's title. */
  state(state) {
    return this.page.locator(".title").getByText(state, { exact: true }).waitFor();
  }

  async agree(verb) {
    await this.press(verb, this.dialog);
    await this.dialog.waitFor({ state: "detached" });
  }

  /** Requires that the dialog tells of a loss, and goes on only for the right name. */
  async destroy(loss, name, verb) {
    await this.see(loss, this.dialog);
    const button = this.dialog.getByRole("button", { name: verb, exact: true });
    for (const typed of ["", `${name}x`]) {
      await this.dialog.getByLabel(`Type ${name} to go ahead`).fill(typed);
      assert.ok(await button.isDisabled(), `${verb} is open to "${typed}"`);
    }
    await this.dialog.getByLabel(`Type ${name} to go ahead`).fill(name);
    await this.agree(verb);
  }

  /** Takes up another token, as a sign-in link would. */
  async become(token, path = "/") {
    await this.page.goto("about:blank");
    await this.open(`${path}#token=${token}`);
  }

  /** The words on whatever looks like a button, among the page's actions. */
  async offers(path) {
    await this.turnTo(path);
    const all = await this.page.locator(".page-head .actions").locator("button, a").allInnerTexts();
    return all.map((it) => it.trim());
  }

  async exported(within = undefined) {
    const [file] = await Promise.all([
      this.page.waitForEvent("download"),
      this.press("Export CSV", within),
    ]);
    return readFileSync(await file.path(), "utf8");
  }

  async audit() {
    if (!(await this.page.evaluate(() => "axe" in window))) await this.page.evaluate(axe.source);
    // Its preloading would fetch the style sheets again by ways that the policy forbids.
    const options = { preload: false, resultTypes: ["violations"] };
    const { violations } = await this.page.evaluate((it) => window.axe.run(it), options);
    const serious = violations.filter((it) => ["serious", "critical"].includes(it.impact));
    const found = serious.flatMap((it) =>
      it.nodes.map((node) => `${it.id}: ${node.html} ${node.failureSummary}`),
    );
    assert.deepEqual(found, [], this.page.url());
  }
}
