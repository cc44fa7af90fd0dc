// Browsers have it, and so has Node from 21 on.
Map.groupBy ??= (items, key) =>
  [...items].reduce((all, it) => all.set(key(it), [...(all.get(key(it)) ?? []), it]), new Map());
