/** @import { Params, Ref, Stored } from '../api/types.js' */
import { Problem } from '../api/http.js';
import { read } from '../api/topics.js';
import { POLL_MS, sleep } from './poll.js';
import { redraw } from './redraw.js';

const MOST_SHOWN = 100;
const REST_MS = 250;

/** The newest messages of a topic, as they arrive. */
export class Follower {
  /** Newest first. @type {Stored[]} */
  items = [];
  /** @type {unknown} */
  error;
  /** The end of the log is known, so whatever is published from now on is seen. */
  started = false;
  /** Messages came faster than they were read, and some were passed over. */
  skipped = false;

  /** @param {AbortSignal} signal @param {Ref} topic @param {Params} filter */
  constructor(signal, topic, filter) {
    void this.#follow(signal, topic, filter);
  }

  /** @param {AbortSignal} signal @param {Ref} topic @param {Params} filter */
  async #follow(signal, topic, filter) {
    let from = 'latest';
    while (!signal.aborted) {
      try {
        const wait = from === 'latest' || this.error ? undefined : '20s';
        const page = await read(topic, { ...filter, from, wait, limit: MOST_SHOWN }, signal);
        const behind = !page.caughtUp && page.messages.length === MOST_SHOWN;
        this.items = [...page.messages.reverse(), ...this.items].slice(0, MOST_SHOWN);
        this.skipped ||= behind;
        this.started = true;
        this.error = undefined;
        from = behind ? 'latest' : page.cursor;
      } catch (error) {
        if (signal.aborted) return;
        this.error = error;
        if (error instanceof Problem && error.status === 410) from = 'latest';
      }
      redraw();
      await sleep(this.error ? POLL_MS : REST_MS);
    }
  }
}
