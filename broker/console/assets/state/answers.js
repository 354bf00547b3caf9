import { redraw } from './redraw.js';

/** A browser opens six connections to a server, and polling needs some of them. */
const AT_ONCE = 3;

/**
 * One answer for each row that is shown, asked for when the row is first drawn.
 * @template T
 */
export class Answers {
  /** @type {Map<string, {value?: T, error?: unknown, ask: () => Promise<T>}>} */
  #entries = new Map();
  /** The keys that wait for their turn. @type {Set<string>} */
  #waiting = new Set();
  #running = 0;
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
  }

  /** @param {string} key @param {() => Promise<T>} ask @returns {{value?: T, error?: unknown}} */
  get(key, ask) {
    let entry = this.#entries.get(key);
    if (!entry) {
      this.#entries.set(key, entry = { ask });
      this.#enqueue(key);
    }
    return entry;
  }

  /** Forgets the rows that are no longer shown. @param {string[]} keys */
  keepOnly(keys) {
    for (const key of this.#entries.keys()) if (!keys.includes(key)) this.#entries.delete(key);
  }

  /** Asks again, unless the last round is still under way. */
  refresh() {
    if (!this.#running) for (const key of this.#entries.keys()) this.#enqueue(key);
  }

  /** @param {string} key */
  #enqueue(key) {
    this.#waiting.add(key);
    if (this.#running < AT_ONCE) void this.#work();
  }

  async #work() {
    this.#running += 1;
    for (const key of this.#waiting) {
      this.#waiting.delete(key);
      const entry = this.#entries.get(key);
      if (!entry || this.#signal.aborted) continue;
      try {
        Object.assign(entry, { value: await entry.ask(), error: undefined });
      } catch (error) {
        Object.assign(entry, { value: undefined, error });
      }
      redraw();
    }
    this.#running -= 1;
  }
}
