import assert from "node:assert/strict";
import { test } from "node:test";
import "../group-by.js";
import { cables, hues, light, racks, tiers } from "../../src/map/rack.js";

const names = (fabrics) => racks(fabrics).map((rack) => rack.name);

test("fabrics that share hosts are one rack, unless there are too many to draw", () => {
  const fabric = (name, ...hosts) => ({ name, hosts });
  const chain = [
    fabric("r10", "x"),
    fabric("a", "1"),
    fabric("r2"),
    fabric("c", "2"),
    fabric("b", "1", "2"),
  ];
  assert.deepEqual(names(chain), ["a + b + c", "r2", "r10"]);
  assert.equal(names([..."abcdefg"].map((name) => fabric(name, "shared"))).length, 7);
});

const FABRIC = {
  name: "f",
  switches: [
    { name: "spine" },
    { name: "leaf" },
    { name: "s1", chassis: "a" },
    { name: "s2", chassis: "b" },
  ],
  adapters: [
    { host: "h1", port: "leaf/1" },
    { host: "h2", port: "leaf/2" },
  ],
  links: [
    { from: "leaf/3", to: "spine/1", lanes: 16, generation: 5 },
    { from: "spine/2", to: "s1/0", lanes: 16, generation: 5 },
    { from: "spine/3", to: "s2/0", lanes: 16, generation: 5 },
  ],
  chassis: [
    { name: "a", slots: [{ port: "s1/1" }] },
    { name: "b", slots: [{ port: "s2/1" }] },
  ],
  telemetry: { "s1/0": { lanes: 8 } },
};

test("a cable shows how it is running, and no width that is unknown", () => {
  const labels = cables(FABRIC).map((cable) => cable.label);
  assert.deepEqual(labels, ["", "", "Gen5 ×16", "Gen5 ×8 of ×16", "Gen5 ×16"]);
  assert.deepEqual(tiers(FABRIC), [["leaf"], ["spine"]]);
});

test("a composition lights only its own routes, and its lowest ceiling", () => {
  const path = (bytes_per_second, ports) => ({
    from: "gpu-1",
    switches: ["s1"],
    estimated_ceiling: { bytes_per_second, ports },
  });
  const claims = [{ device: "gpu-1", host: "h1", fabric: "f", chassis: "a", switch: "s1" }];
  const paths = [path(9, ["s1/1"]), path(3, ["spine/2", "s1/0"])];
  const lit = light({ hosts: ["h1"], claims, mounts: [], paths }, cables(FABRIC));
  assert.deepEqual([...lit.cables], ["f leaf/1", "f leaf/3", "f spine/2"]);
  const marks = [
    ["f", "s1/0"],
    ["f", "s1/1"],
    ["g", "s1/0"],
  ].map((at) => lit.isNarrowest(...at));
  assert.deepEqual(marks, [true, false, false]);
});

test("an owner keeps its hue while others come and go", () => {
  const owners = (...ids) => ids.map((id) => ({ id }));
  const later = hues(owners("0", "b", "c"), hues(owners("a", "b", "c")));
  assert.deepEqual(Object.fromEntries(later), { 0: 0, b: 1, c: 2 });
});
