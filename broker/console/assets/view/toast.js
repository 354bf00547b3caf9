// Says what an action did.
/** @import { Child } from './dom.js' */
import { redraw } from '../state/redraw.js';
import { h } from './dom.js';

const SHOWN_MS = 10_000;

/** @type {{content: Child, until: number} | undefined} */
let current;

/** @param {Child} content */
export function toast(content, { stays = false } = {}) {
  current = { content, until: stays ? Infinity : Date.now() + SHOWN_MS };
  redraw();
}

/** One that stays reports a failure, which must not be missed. */
export function dropPassingToast() {
  if (current?.until !== Infinity) current = undefined;
}

export const toastView = () => h('div.toasts', { key: 'toasts', role: 'status', 'aria-label': 'Outcome' },
  current && Date.now() < current.until && h('div.toast',
    h('div', current.content),
    h('button', { 'aria-label': 'Dismiss', onclick: () => current = undefined }, '×')));
