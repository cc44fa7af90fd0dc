// The real demo as a process, and Chromium to look at it. The tests, the benchmark and the
// screenshots all start here.

import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

export const BINARY =
  process.env.LANEYARD_BIN ?? join(import.meta.dirname, "../../target/debug/laneyard");

export function launch() {
  const names = process.env.PATH.split(delimiter).flatMap((folder) =>
    ["chromium", "chromium-browser"].map((name) => join(folder, name)),
  );
  const executablePath = process.env.CHROMIUM ?? names.find(existsSync);
  if (!executablePath) throw new Error("there is no chromium on the PATH, and CHROMIUM is not set");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export class Site {
  folder = mkdtempSync(join(tmpdir(), "laneyard-console-"));

  /** Its folder is its home, so that it neither finds nor leaves a login of the user's. */
  get env() {
    const { folder, url, token } = this;
    return { PATH: process.env.PATH, HOME: folder, LANEYARD_URL: url, LANEYARD_TOKEN: token };
  }

  static async demo(flags = [], rack = undefined) {
    const site = new Site();
    if (rack) writeFileSync(join(site.folder, "rack.json"), JSON.stringify(rack));
    site.command = ["demo", ...flags, ...(rack ? ["--rack", "rack.json"] : [])];
    return site.start();
  }

  /** A real director, with TLS and no agents. */
  static director(config = {}) {
    const site = new Site();
    writeFileSync(join(site.folder, "director.json"), JSON.stringify(config));
    return Object.assign(site, { command: ["director", "--config", "director.json"] }).start();
  }

  /** After a kill, it comes back at the same address. */
  async start() {
    const listen = this.url ? new URL(this.url).host : "127.0.0.1:0";
    const flags = ["--listen", listen, "--data-dir", "data", "--output", "json"];
    const options = { cwd: this.folder, env: this.env, stdio: ["ignore", "pipe", "pipe"] };
    this.process = spawn(BINARY, [...this.command, ...flags], options);
    let log = "";
    this.process.stderr.on("data", (text) => (log = (log + text).slice(-4000)));
    for await (const line of createInterface(this.process.stdout)) {
      return Object.assign(this, JSON.parse(line));
    }
    throw new Error(`${this.command[0]} did not start: ${log}`);
  }

  async kill() {
    if (this.process.kill("SIGKILL")) await once(this.process, "exit");
  }

  async stop() {
    await this.kill();
    rmSync(this.folder, { recursive: true });
  }

  /** Runs a line of shell, in which `laneyard` is the binary. */
  async sh(line) {
    const script = `set -e; laneyard() { "$0" "$@"; }\n${line}`;
    const options = { cwd: this.folder, env: this.env, maxBuffer: 2 ** 26 };
    return (await promisify(execFile)("sh", ["-c", script, BINARY], options)).stdout.trim();
  }

  async api(method, path, body) {
    const headers = { Authorization: `Bearer ${this.token}` };
    const request = { method, headers, body: JSON.stringify(body) };
    const response = await fetch(`${this.url}/api/v1/${path}`, request);
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${text}`);
    return JSON.parse(text || "null");
  }
}

/** Gives the default rack something to show on every page, some of it trouble. */
export function furnish(site, { hasTrouble = true } = {}) {
  const work = `
    laneyard volumes create checkpoints --drives 2 --label team=vision
    laneyard regions create kv-cache --size 1TiB
    laneyard sources create lake s3 https://s3.example.org/lake
    laneyard sources create corpus lustre 192.0.2.7@o2ib:/corpus --option flock
    laneyard compose train-42 --host node-1 --gpu 10:H100 --memory 3TiB \\
      --storage /data,drives=6 --label team=vision --lease 3d
    laneyard compose serve --host node-2,node-3 --gpu 2:L40S --nic 1 --memory 768GiB --region kv-cache
    laneyard compose eval --host node-5 --gpu 3:H100 --memory 1536GiB --storage /ckpt,volume=checkpoints,checkpoints=lake/eval`;
  const trouble = `
    laneyard compose trial --host node-4 --storage /data --lease 1s
    while laneyard compositions | grep -q ^trial; do sleep 0.2; done
    laneyard renew eval 40m
    laneyard compose probe --host node-4 --device gpu-16
    laneyard demo fault job gpu-16
    laneyard decompose probe --no-wait
    laneyard demo fault narrow gpu-3
    laneyard demo fault poison memory-9
    laneyard devices quarantine nvme-16 --reason "it reports media errors"
    laneyard devices maintain fpga-1 --reason "new firmware"
    laneyard tenants set default --gpu 4:L40S --nvme 14
    laneyard tenants create speech
    laneyard tenants create vision
    laneyard tenants set vision --gpu 8 --nvme 4 --memory 2TiB --hosts node-4 --devices nic-2 \\
      --max-lease 7d --grace 12h
    laneyard volumes create frames --tenant vision --drives 2
    laneyard regions create weights --tenant vision --size 512GiB
    laneyard compose sweep --tenant vision --hosts 1 --gpu 2:L40S --memory 1TiB --queue --no-wait
    laneyard compose finetune --host node-5 --gpu 4:L40S --lease 8h --queue-for 6h --no-wait
    laneyard tokens create ci --valid-for 90d
    laneyard tokens create on-call --role operator --rights force
    laneyard tokens create finance --role viewer --rights audit`;
  return site.sh(work + (hasTrouble ? trouble : ""));
}

/** Every page that a furnished site has, by a name fit for a file. */
export const PAGES = {
  overview: "/",
  map: "/map",
  "map-lit": "/map?composition=train-42",
  "map-health": "/map?colour=health",
  compose: "/compose",
  compositions: "/compositions",
  composition: "/compositions/eval",
  "composition-stuck": "/compositions/probe",
  "composition-queued": "/compositions/finetune",
  queue: "/queue",
  resize: "/compositions/train-42/resize",
  volumes: "/volumes",
  volume: "/volumes/checkpoints",
  "volume-expiring": "/volumes/trial.data",
  sources: "/sources",
  source: "/sources/corpus",
  regions: "/regions",
  region: "/regions/kv-cache",
  devices: "/devices",
  device: "/devices/gpu-3",
  "device-memory": "/devices/memory-1",
  hosts: "/hosts",
  host: "/hosts/node-5",
  "host-closed": "/hosts/node-4",
  fabrics: "/fabrics",
  fabric: "/fabrics/pcie",
  tenants: "/tenants",
  tenant: "/tenants/vision",
  tokens: "/tokens",
  usage: "/usage",
  history: "/history",
  doctor: "/doctor",
  sizing: "/sizing",
  "not-found": "/nowhere",
};

/** Resolves once a signed-in page has all its data. */
export function settled(page) {
  return page.waitForFunction(
    () =>
      document.querySelector("[data-connection=live]") &&
      !document.querySelector(".loading, [aria-busy=true]"),
  );
}
