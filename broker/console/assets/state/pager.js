/** @import { Page } from '../api/types.js' */
import { poll } from './poll.js';
import { redraw } from './redraw.js';

/**
 * @template T
 * @typedef {(page: {cursor?: string, limit: number}, signal: AbortSignal) => Promise<Page<T>>} LoadPage
 */

/**
 * One page of a list of any length. The server may answer with fewer items than were asked for, or none,
 * so a page takes as many calls as it needs to fill.
 * @template T
 */
export class Pager {
  /** @type {T[]} */
  items = [];
  /** @type {unknown} */
  error;
  /** The page is being filled, and `items` is what has been found so far. */
  searching = true;
  /** The search was stopped before the page was full. */
  stopped = false;
  /** @type {{remaining: number, total: number} | undefined} */
  progress;
  /** Where the next page begins. @type {string | undefined} */
  next;
  /** The cursors of the pages after the first, up to this one. @type {string[]} */
  #starts = [];
  #filling = new AbortController();
  #signal;
  #load;
  #size;

  /** @param {AbortSignal} signal @param {LoadPage<T>} load @param {{size?: number, everyMs?: number}} [options] */
  constructor(signal, load, { size = 50, everyMs } = {}) {
    this.#signal = signal;
    this.#load = load;
    this.#size = size;
    void poll(signal, everyMs, async () => {
      if (!this.stopped) await this.refresh();
    });
  }

  get number() {
    return this.#starts.length + 1;
  }

  forward() {
    if (this.next !== undefined) this.#turnTo([...this.#starts, this.next]);
  }

  back() {
    this.#turnTo(this.#starts.slice(0, -1));
  }

  stop() {
    this.#filling.abort();
    this.searching = false;
    this.stopped = true;
  }

  /** Loads this page again. What is shown stays until then. */
  async refresh() {
    this.#filling.abort();
    this.#filling = new AbortController();
    this.stopped = false;
    const signal = AbortSignal.any([this.#signal, this.#filling.signal]);
    try {
      await this.#fill(signal);
      this.error = undefined;
    } catch (error) {
      if (signal.aborted) return;
      this.error = error;
    }
    this.searching = false;
    redraw();
  }

  /** @param {string[]} starts */
  #turnTo(starts) {
    this.#starts = starts;
    this.items = [];
    this.next = this.progress = this.error = undefined;
    this.searching = true;
    void this.refresh();
  }

  /** @param {AbortSignal} signal */
  async #fill(signal) {
    /** @type {T[]} */
    let items = [];
    let cursor = this.#starts.at(-1);
    do {
      const page = await this.#load({ cursor, limit: this.#size - items.length }, signal);
      signal.throwIfAborted();
      items = [...items, ...page.items];
      cursor = page.cursor;
      if (this.searching) {
        const { remaining } = page;
        if (remaining !== undefined) this.progress = { remaining, total: Math.max(remaining, this.progress?.total ?? 0) };
        this.items = items;
        this.next = cursor;
        redraw();
      }
    } while (cursor !== undefined && items.length < this.#size);
    this.items = items;
    this.next = cursor;
  }
}

/**
 * The first item of a list that passes a test.
 * @template T
 * @param {(cursor: string | undefined) => Promise<Page<T>>} load @param {(item: T) => boolean} wanted
 */
export async function findInPages(load, wanted) {
  /** @type {string | undefined} */
  let cursor;
  do {
    const page = await load(cursor);
    const found = page.items.find(wanted);
    if (found) return found;
    cursor = page.cursor;
  } while (cursor !== undefined);
  return null;
}
