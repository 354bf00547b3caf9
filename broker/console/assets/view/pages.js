// Lists that are shown a page at a time.
/** @import { Pager } from '../state/pager.js' */
/** @import { Child } from './dom.js' */
import { h } from './dom.js';
import { counted, number } from './format.js';
import { empty, failure } from './states.js';

/** A list that the server pages. @template T @param {Pager<T>} pager @param {(items: T[]) => Child} view @param {Child} whenEmpty */
export function paged(pager, view, whenEmpty) {
  const { items, error, searching, stopped } = pager;
  const nothing = stopped ? empty('The search was stopped', 'Next goes on from there.') : pager.number > 1 ? empty('There are no more') : whenEmpty;
  return [
    Boolean(error) && failure(error, () => pager.refresh()),
    items.length ? view(items) : !searching && !error && nothing,
    searching && progress(pager),
    (pager.number > 1 || (pager.next !== undefined && !searching)) &&
      turner(`Page ${pager.number}`, pager.number > 1 && (() => pager.back()), !searching && pager.next !== undefined && (() => pager.forward())),
  ];
}

/** A list that the page has in full. */
export class Slicer {
  #start = 0;
  #size;

  constructor(size = 25) {
    this.#size = size;
  }

  reset() {
    this.#start = 0;
  }

  /** @template T @param {T[]} items @param {(items: T[]) => Child} view */
  view(items, view) {
    if (this.#start >= items.length) this.reset();
    const start = this.#start;
    const end = Math.min(items.length, start + this.#size);
    return [
      view(items.slice(start, end)),
      items.length > this.#size && turner(`${number(start + 1)}–${number(end)} of ${number(items.length)}`,
        start > 0 && (() => this.#start -= this.#size), end < items.length && (() => this.#start = end)),
    ];
  }
}

/** @template T @param {Pager<T>} pager */
function progress(pager) {
  if (pager.next === undefined) return h('p.loading', { role: 'status' }, 'Loading…');
  const { remaining, total } = pager.progress ?? {};
  return h('div.progress', { key: 'progress' },
    h('progress', { 'aria-label': 'Search', ...(total ? { max: total, value: total - (remaining ?? 0) } : {}) }),
    h('span', remaining === undefined ? 'Searching…' : `Searching, with about ${counted(remaining, 'message')} to go…`),
    h('button', { onclick: () => pager.stop() }, 'Stop'));
}

/** The buttons are not `disabled`, which would drop the keyboard's focus.
 * @param {string} place @param {false | (() => unknown)} back @param {false | (() => unknown)} forward */
const turner = (place, back, forward) => h('div.turner', { key: 'turner' },
  h('span.muted', place),
  h('button', { 'aria-disabled': String(!back), onclick: back }, 'Previous'),
  h('button', { 'aria-disabled': String(!forward), onclick: forward }, 'Next'));
