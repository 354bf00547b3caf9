import { poll } from './poll.js';
import { redraw } from './redraw.js';

const MOST_REMEMBERED = 16;
const OVERDUE_MS = 4000;

/** @type {Map<string, {value: unknown, loadedAt: number}>} */
const remembered = new Map();

/**
 * A value that is loaded from the server. With neither `value` nor `error` it is loading. With both, the value is stale.
 * @template T
 */
export class Remote {
  /** @type {T | undefined} */
  value;
  /** @type {unknown} */
  error;
  loadedAt = 0;
  #signal;
  #load;
  #name;
  #latest = 0;
  #isPolled;
  /** Since when an answer is awaited. @type {number | undefined} */
  #askedAt;

  /**
   * @param {AbortSignal} signal
   * @param {(signal: AbortSignal) => Promise<T>} load
   * @param {{everyMs?: number, name?: string}} [options] With a `name`, it begins with the last value of that name.
   */
  constructor(signal, load, { everyMs, name } = {}) {
    this.#signal = signal;
    this.#load = load;
    this.#name = name;
    this.#isPolled = everyMs !== undefined;
    if (name) Object.assign(this, remembered.get(name));
    void poll(signal, everyMs, () => this.refresh());
  }

  /** A poll has gone unanswered for long. The console's server tries the brokers again and again before it reports a failure. */
  get isOverdue() {
    return this.#isPolled && this.#askedAt !== undefined && Date.now() - this.#askedAt > OVERDUE_MS;
  }

  get isStale() {
    return Boolean(this.error) || this.isOverdue;
  }

  async refresh() {
    const turn = ++this.#latest;
    this.#askedAt ??= Date.now();
    try {
      const value = await this.#load(this.#signal);
      if (turn !== this.#latest) return;
      this.value = value;
      this.error = undefined;
      this.loadedAt = Date.now();
      if (this.#name) remember(this.#name, value, this.loadedAt);
    } catch (error) {
      if (turn !== this.#latest || this.#signal.aborted) return;
      this.error = error;
    }
    this.#askedAt = undefined;
    redraw();
  }
}

/** @param {string} name @param {unknown} value @param {number} loadedAt */
function remember(name, value, loadedAt) {
  remembered.delete(name);
  remembered.set(name, { value, loadedAt });
  for (const oldest of [...remembered.keys()].slice(0, -MOST_REMEMBERED)) remembered.delete(oldest);
}
