// Bundles the sources of Preact and htm, unminified, into the one library file that is committed.
// Usage: node scripts/vendor.js [--check]

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";

const root = join(import.meta.dirname, "..");
const target = join(root, "src/vendor/preact.js");

/** @param {string} name */
function credit(name) {
  /** @param {string} file */
  const read = (file) => readFileSync(join(root, "node_modules", name, file), "utf8");
  return `${name} ${JSON.parse(read("package.json")).version}\n\n${read("LICENSE").trim()}`;
}

const contents = `
  import { h } from "preact";
  import htm from "./node_modules/htm/src/index.mjs";
  export { render } from "preact";
  export { useEffect, useErrorBoundary, useId, useLayoutEffect, useMemo, useRef, useState }
    from "./node_modules/preact/hooks/src/index.js";
  export const template = htm.bind(h);
`;
const { outputFiles } = buildSync({
  stdin: { contents, resolveDir: root },
  absWorkingDir: root,
  alias: { preact: "./node_modules/preact/src/index.js" },
  banner: {
    js: `/* Made by scripts/vendor.js; do not edit.\n\n${credit("preact")}\n\n${credit("htm")}\n*/`,
  },
  bundle: true,
  format: "esm",
  legalComments: "none",
  write: false,
});

if (!process.argv.includes("--check")) {
  writeFileSync(target, outputFiles[0].text);
} else if (readFileSync(target, "utf8") !== outputFiles[0].text) {
  console.error("src/vendor/preact.js is out of date; run `npm run vendor`");
  process.exit(1);
}
