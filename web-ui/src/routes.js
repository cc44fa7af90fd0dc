// Which page an address leads to. Only that page's code is waited for.

import { useState } from "./vendor/preact.js";
import { place } from "./lib/router.js";
import { connection } from "./lib/stream.js";

const REST_AFTER_MS = 3000;

/** @typedef {(props: { name: string }) => Content} Draw */

/** A star stands for a name. @type {Record<string, () => Promise<Draw>>} */
const ROUTES = {
  "/": async () => (await import("./pages/overview.js")).Overview,
  "/map": async () => (await import("./pages/map.js")).MapPage,
  "/compose": async () => (await import("./compose/page.js")).Compose,
  "/compositions": async () => (await import("./pages/compositions.js")).Compositions,
  "/compositions/*": async () => (await import("./pages/compositions.js")).Composition,
  "/compositions/*/resize": async () => (await import("./compose/page.js")).Resize,
  "/queue": async () => (await import("./pages/queue.js")).Queue,
  "/volumes": async () => (await import("./pages/volumes.js")).Volumes,
  "/volumes/*": async () => (await import("./pages/volumes.js")).Volume,
  "/sources": async () => (await import("./pages/sources.js")).Sources,
  "/sources/*": async () => (await import("./pages/sources.js")).Source,
  "/regions": async () => (await import("./pages/regions.js")).Regions,
  "/regions/*": async () => (await import("./pages/regions.js")).Region,
  "/devices": async () => (await import("./pages/devices.js")).Devices,
  "/devices/*": async () => (await import("./pages/device.js")).Device,
  "/hosts": async () => (await import("./pages/hosts.js")).Hosts,
  "/hosts/*": async () => (await import("./pages/hosts.js")).Host,
  "/fabrics": async () => (await import("./pages/fabrics.js")).Fabrics,
  "/fabrics/*": async () => (await import("./pages/fabrics.js")).Fabric,
  "/tenants": async () => (await import("./pages/tenants.js")).Tenants,
  "/tenants/*": async () => (await import("./pages/tenants.js")).Tenant,
  "/tokens": async () => (await import("./pages/tokens.js")).Tokens,
  "/usage": async () => (await import("./pages/usage.js")).Usage,
  "/history": async () => (await import("./pages/history.js")).History,
  "/sizing": async () => (await import("./pages/sizing.js")).Sizing,
  "/doctor": async () => (await import("./pages/doctor.js")).Doctor,
};

/** @type {Map<string, { draw?: Draw, error?: Error }>} */
const loaded = new Map();

/** @param {string[]} path */
const routeOf = (path) => `/${path.map((part, at) => (at === 1 ? "*" : part)).join("/")}`;

/** @param {string} route */
async function load(route) {
  try {
    loaded.set(route, { draw: await ROUTES[route]?.() });
  } catch (error) {
    loaded.set(route, { error: /** @type {Error} */ (error) });
  }
}

/**
 * Null where there is no page, and empty while its code is on its way.
 * @param {string[]} path
 */
export function usePage(path) {
  const route = routeOf(path);
  const [, redraw] = useState("");
  if (!(route in ROUTES)) return null;
  if (!loaded.has(route)) load(route).then(() => redraw(route));
  return loaded.get(route) ?? {};
}

// index.html runs this before main.js, so that the first page's code comes beside the shell's.
load(routeOf(place.value.path));

// The others follow soon, so that all are of one version, and are there if the director is not.
const timer = setInterval(() => {
  // A browser never tries a module again once it has failed.
  if (connection.value.state !== "live") return;
  clearInterval(timer);
  Object.keys(ROUTES).forEach(load);
}, REST_AFTER_MS);
