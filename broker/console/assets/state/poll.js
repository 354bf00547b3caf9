export const POLL_MS = 2000;

/** A slow task rests this many times its own duration, so that the console adds little to a busy broker's load. */
const REST_FACTOR = 3;
const LONGEST_REST_MS = 15_000;

/**
 * Runs the task now, and with `everyMs` again and again while the page is visible, until the signal.
 * @param {AbortSignal} signal @param {number | undefined} everyMs @param {() => Promise<void>} task
 */
export async function poll(signal, everyMs, task) {
  let previousMs = 0;
  while (!signal.aborted) {
    const start = performance.now();
    await task();
    if (everyMs === undefined) return;
    const tookMs = performance.now() - start;
    // One slow run, as during a broker's restart, does not lengthen the rest.
    await sleep(Math.max(everyMs, Math.min(LONGEST_REST_MS, REST_FACTOR * Math.min(tookMs, previousMs))));
    previousMs = tookMs;
    if (document.hidden) await new Promise(resolve => document.addEventListener('visibilitychange', resolve, { once: true, signal }));
  }
}

/** @param {number} ms */
export const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
