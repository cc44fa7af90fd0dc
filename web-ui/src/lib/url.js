// Addresses, built from their parts so that no name can change their shape.

/**
 * @param {string[]} path
 * @param {Query} [query]
 */
export function url(path, query = {}) {
  const pairs = new URLSearchParams();
  for (const [key, values] of Object.entries(query)) {
    const given = [values].flat().filter((it) => it != null && it !== "" && it !== false);
    given.forEach((value) => pairs.append(key, String(value)));
  }
  return `/${path.map(encodeURIComponent).join("/")}${pairs.size ? `?${pairs}` : ""}`;
}
