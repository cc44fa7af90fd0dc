// The address bar, which holds all that it takes to show a page again.

import { session } from "./session.js";
import { Store } from "./store.js";
import { url } from "./url.js";

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function read() {
  const path = location.pathname.split("/").filter(Boolean).map(decode);
  return { path, query: Object.fromEntries(new URLSearchParams(location.search)) };
}

export const place = new Store(read());

/** The tenant whose compositions, volumes and regions are shown. */
export const tenant = () => place.value.query.tenant || session.value.user?.tenant;

/**
 * A page's address. It stays in the present tenant unless `query` names another.
 * @param {string[]} path
 * @param {Query} [query]
 */
export function href(path, query = {}) {
  const wanted = query.tenant ?? tenant();
  return url(path, { ...query, tenant: wanted !== session.value.user?.tenant && wanted });
}

/** @param {string} address */
export function go(address) {
  history.pushState(null, "", address);
  place.set(read());
}

/**
 * Changes how this page is shown, and makes no new step for the Back button.
 * @param {Query} changes
 */
export function adjust(changes) {
  history.replaceState(null, "", href(place.value.path, { ...place.value.query, ...changes }));
  place.set(read());
}

addEventListener("popstate", () => place.set(read()));
addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const isModified = event.metaKey || event.ctrlKey || event.shiftKey || event.altKey;
  if (!link || isModified || link.target || link.download || link.hash) return;
  if (link.origin !== location.origin) return;
  event.preventDefault();
  go(link.href);
});
