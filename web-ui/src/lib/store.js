// Values that outlive a page: in memory, and in the browser's storage.

import { useLayoutEffect, useState } from "../vendor/preact.js";

/** @template T */
export class Store {
  /** @type {Set<() => void>} */
  #watchers = new Set();

  /** @param {T} value */
  constructor(value) {
    this.value = value;
  }

  /** @param {T} value */
  set(value) {
    this.value = value;
    [...this.#watchers].forEach((watcher) => watcher());
  }

  /**
   * @param {() => void} watcher
   * @returns {() => void} What ends the watch.
   */
  watch(watcher) {
    this.#watchers.add(watcher);
    return () => this.#watchers.delete(watcher);
  }
}

/**
 * Draws the component again whenever the store changes.
 * @template T
 * @param {Store<T>} store
 */
export function useStore(store) {
  const [, setSeen] = useState(store.value);
  useLayoutEffect(() => {
    const redraw = () => setSeen(() => store.value);
    redraw();
    return store.watch(redraw);
  }, [store]);
  return store.value;
}

/** Stands in for the browser's storage where that is turned off. @type {Map<string, string | null>} */
const unsaved = new Map();

/**
 * @param {string} key
 * @param {"localStorage" | "sessionStorage"} [shelf] The second is this tab's alone.
 */
export function recall(key, shelf = "localStorage") {
  try {
    return unsaved.get(key) ?? window[shelf].getItem(`laneyard.${key}`);
  } catch {
    return null;
  }
}

/**
 * @param {string} key
 * @param {string | null} value
 * @param {"localStorage" | "sessionStorage"} [shelf]
 */
export function remember(key, value, shelf = "localStorage") {
  try {
    if (value === null) window[shelf].removeItem(`laneyard.${key}`);
    else window[shelf].setItem(`laneyard.${key}`, value);
  } catch {
    unsaved.set(key, value);
  }
}
