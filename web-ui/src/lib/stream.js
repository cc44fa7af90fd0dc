// The event stream. The console takes from it only that something has changed, and then reads what
// it is showing again, so it holds no copy of the site that could drift.

import { open } from "./api.js";
import { Store } from "./store.js";

/** The director says something every 5 s, so a longer silence is a dead connection. */
const SILENCE_MS = 12_000;
const LONGEST_PAUSE_MS = 5000;
/** Time alone makes a claim stuck, and a "2 min ago" wrong. */
const REFRESH_MS = 30_000;

/** Counts the hints that what is on the screen may be out of date. */
export const changes = new Store(0);
export const connection = new Store(
  /** @type {{ state: "connecting" | "live" | "cut-off", heardAt?: Date }} */ ({
    state: "connecting",
  }),
);

export const noteChange = () => changes.set(changes.value + 1);

/**
 * Reads one connection to its end.
 * @param {AbortController} line
 * @param {() => void} onHeard
 */
async function listen(line, onHeard) {
  let watchdog = setTimeout(() => line.abort(), SILENCE_MS);
  try {
    const { body } = await open("GET", ["events"], {
      query: { changes: true },
      signal: line.signal,
    });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    connection.set({ state: "live" });
    noteChange();
    for (let rest = "", chunk; (chunk = (await reader?.read())?.value) !== undefined;) {
      clearTimeout(watchdog);
      watchdog = setTimeout(() => line.abort(), SILENCE_MS);
      onHeard();
      const lines = (rest + chunk).split("\n");
      rest = lines.pop() ?? "";
      if (lines.some((it) => it.startsWith("data:"))) noteChange();
    }
  } catch {
    // However it ended, the answer is to connect again.
  } finally {
    clearTimeout(watchdog);
  }
}

/** @returns {() => void} What stops it. */
function stayConnected() {
  let [line, isStopped, failures, heardAt] = [new AbortController(), false, 0, new Date()];
  (async () => {
    while (!isStopped) {
      await listen((line = new AbortController()), () => ([failures, heardAt] = [0, new Date()]));
      if (isStopped) return;
      connection.set({ state: "cut-off", heardAt });
      const pause = Math.min(500 * 2 ** failures++, LONGEST_PAUSE_MS);
      await new Promise((wake) => setTimeout(wake, pause));
    }
  })();
  const timer = setInterval(() => connection.value.state === "live" && noteChange(), REFRESH_MS);
  return () => {
    isStopped = true;
    line.abort();
    clearInterval(timer);
    connection.set({ state: "connecting" });
  };
}

/**
 * Follows the stream while the tab can be seen. A browser opens only six connections to a server,
 * which hidden tabs would otherwise use up.
 * @returns {() => void} What stops it.
 */
export function follow() {
  let stop = () => {};
  const update = () => {
    stop();
    stop = document.hidden ? () => {} : stayConnected();
  };
  update();
  document.addEventListener("visibilitychange", update);
  return () => {
    document.removeEventListener("visibilitychange", update);
    stop();
  };
}
