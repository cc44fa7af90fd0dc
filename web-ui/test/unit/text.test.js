import assert from "node:assert/strict";
import { test } from "node:test";
import "../group-by.js";
import { fromSpec, toSpec, togglePick } from "../../src/compose/draft.js";
import { command, yaml } from "../../src/compose/request.js";
import { csv } from "../../src/lib/csv.js";
import { duration, holdings, memory, remaining, seconds, wants } from "../../src/lib/format.js";
import { url } from "../../src/lib/url.js";

const GIB = 2 ** 30;

test("a cell that a spreadsheet would run is made text, and others are left alone", () => {
  const cell = (value) => csv([[value]]).slice(1, -2);
  for (const start of ["=", "+", "-", "@", " =", "\t=", "\r=", "＝"]) {
    assert.ok(cell(`${start}1`).startsWith(`"'`), JSON.stringify(start));
  }
  assert.equal(cell('a;"=1'), `"a;'""=1"`);
  assert.equal(cell('gpu-1, "a=b"'), '"gpu-1, ""a=b"""');
  assert.equal(cell(-3), "-3");
});

test("memory is never shown as more than there is", () => {
  const shown = [0, 256 * GIB, 1536 * GIB, 2047 * GIB, 20479 * GIB, 20480 * GIB].map(memory);
  assert.deepEqual(shown, ["0 B", "256 GiB", "1.5 TiB", "2047 GiB", "19.99 TiB", "20 TiB"]);
});

test("a region that two hosts map counts once", () => {
  const piece = { device: "memory-1", offset_bytes: 0, size_bytes: GIB };
  assert.equal(holdings([{ device: "gpu-1" }, piece, piece]), "1 GPU, 1 GiB of memory");
});

test("a name cannot add to an address", () => {
  assert.equal(url(["a", "../b?c"], { d: "e&f=g", h: false, i: "" }), "/a/..%2Fb%3Fc?d=e%26f%3Dg");
});

test("a stored spec goes through the form whole, with keys that the form does not know", () => {
  const spec = {
    name: "a",
    hosts: { count: 2, labels: { rack: "a=b" } },
    memory: [{ size: 1536 * GIB, mode: "dax", owner: "1:1" }],
    storage: [{ mount: "/d", size: 7_680_000_000_001, throughput: 20e9, layout: "separate" }],
    later: [1],
  };
  const expected = structuredClone(spec);
  expected.memory[0].size = "1536GiB";
  expected.storage[0].throughput = "20GB/s";
  assert.deepEqual(toSpec(fromSpec(spec)), expected);
});

test("an emptied count is sent as it is, to be refused rather than taken for 1", () => {
  const draft = fromSpec({ hosts: ["h"], devices: [{ kind: "gpu", count: "", model: " " }] });
  assert.deepEqual(toSpec(draft).devices, [{ kind: "gpu", count: "" }]);
  assert.throws(() => toSpec({ ...draft, labels: [{ pair: "a=1" }, { pair: "a =2" }] }), /twice/);
  assert.throws(() => toSpec({ ...draft, labels: [{ pair: "a" }] }), /key=value/);
});

test("picking adds to a kind's ids, and unpicking the last drops the entry", () => {
  const byCount = { kind: "gpu", count: 2 };
  const picked = ["gpu-1", "nic-1", "gpu-2", "nic-1"].reduce(togglePick, [byCount]);
  assert.deepEqual(picked, [byCount, { kind: "gpu", count: undefined, ids: ["gpu-1", "gpu-2"] }]);
});

test("YAML quotes whatever a reader could take for something else", () => {
  const labels = { a: "no", b: "1e3", c: "x: y", d: "" };
  assert.equal(
    yaml({ name: "007", labels }),
    `name: "007"\nlabels: {a: "no", b: "1e3", c: "x: y", d: ""}\n`,
  );
});

test("what flags cannot say becomes `apply`", () => {
  const verb = (devices) => command({ name: "a", hosts: ["h"], devices }).split(" ")[1];
  const [gpu, nic] = [{ kind: "gpu", locality: "switch" }, { kind: "nic" }];
  const all = [[gpu], [nic], [gpu, nic], [{ kind: "other" }]];
  assert.deepEqual(all.map(verb), ["compose", "compose", "apply", "apply"]);
});

test("a period needs its units, and months are not minutes", () => {
  assert.deepEqual(["90m", "1h 30m", "1.5 Hours", "2w"].map(seconds), [5400, 5400, 5400, 1209600]);
  for (const text of ["", "8", "1h 30", "2mo", "5ms", "-1h", "h"])
    assert.ok(isNaN(seconds(text)), text);
});

test("time left is never shown as more than there is", () => {
  const shown = [59, 3599, 5400, 47.99 * 3600, 168 * 3600, 71.9 * 3600].map(duration);
  assert.deepEqual(shown, ["59 s", "59 min", "1 h 30 min", "47 h 59 min", "7 days", "2 days 23 h"]);
  const left = [-5, 30, 61].map((it) => remaining(new Date(1000 * it).toJSON(), 0));
  assert.deepEqual(left, ["now", "in under a minute", "in 1 min"]);
});

test("a request that holds nothing yet is put in words", () => {
  const devices = [
    { kind: "gpu", count: 4, model: "H100" },
    { kind: "nic", ids: ["nic-1"] },
  ];
  assert.equal(
    wants({ hosts: { count: 2 }, devices, memory: [{ size: GIB }] }),
    "4 H100 GPUs, nic-1, 1 GiB of memory on each of 2 hosts",
  );
  assert.equal(wants({ hosts: ["h"] }), "Nothing on h");
});

test("the lease is in the spec, and the queue only in the command", () => {
  const spec = toSpec({ ...fromSpec({ name: "a", hosts: ["h"], lease: "8h" }), mayQueue: true });
  assert.equal(yaml(spec), "name: a\nhosts: [h]\nlease: 8h\n");
  assert.match(command(spec, { queue: true }), /--lease 8h \\\n {2}--queue\n$/);
  assert.match(command(spec, { queue: "2h", isResize: true }), /^laneyard apply --queue-for 2h -f/);
});
