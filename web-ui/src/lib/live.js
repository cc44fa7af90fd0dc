// Data that keeps itself up to date.

import { useLayoutEffect, useState } from "../vendor/preact.js";
import { Refusal, get } from "./api.js";
import { changes } from "./stream.js";

const LEAST_PAUSE_MS = 200;
const RETRY_MS = 3000;

/**
 * @template T
 * @typedef {object} Live
 * @property {T} [data]
 * @property {Error} [error]
 * @property {boolean} isStale Whether both are still the answer to an earlier question.
 */

/**
 * Loads now, and again after every change at the director.
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown} question All that `load` depends on, as JSON. With null, nothing is loaded.
 * @param {number} [delay] How long a question must stand before it is asked.
 * @returns {Live<T>}
 */
export function useLive(load, question, delay = 0) {
  const key = JSON.stringify(question);
  const [answer, setAnswer] = useState(
    /** @type {{ key?: string, data?: T, error?: Error }} */ ({}),
  );

  useLayoutEffect(() => {
    if (question === null) return;
    let [isOver, isBusy, asked] = [false, true, changes.value];
    let timer = delay ? setTimeout(ask, delay) : void ask();

    async function ask() {
      [isBusy, asked] = [true, changes.value];
      const began = performance.now();
      let mustRetry = false;
      try {
        const data = await load();
        if (!isOver) setAnswer({ key, data });
      } catch (caught) {
        const error = /** @type {Error} */ (caught);
        mustRetry = error instanceof Refusal && error.isPassing;
        // What was true a moment ago is more use than an error, and the banner says that it is old.
        if (!isOver)
          setAnswer((old) => (mustRetry && old.key === key && old.data ? old : { key, error }));
      }
      if (isOver) return;
      // However busy the site is, one view takes at most a third of the director's time.
      const pause = Math.max(LEAST_PAUSE_MS, 2 * (performance.now() - began));
      timer = setTimeout(
        () => (mustRetry || asked !== changes.value ? ask() : (isBusy = false)),
        mustRetry ? RETRY_MS : pause,
      );
    }

    const unwatch = changes.watch(() => isBusy || ask());
    return () => {
      isOver = true;
      clearTimeout(timer);
      unwatch();
    };
  }, [key]);

  if (question === null) return { isStale: false };
  return { data: answer.data, error: answer.error, isStale: answer.key !== key };
}

/**
 * @template T
 * @param {string[] | null} path
 * @param {Query} [query]
 * @returns {Live<T>}
 */
export function useGet(path, query) {
  return useLive(() => get(path ?? [], query), path && [path, query]);
}

/** @returns {Live<Api.Summary>} */
export const useSummary = () => useGet(["summary"]);
