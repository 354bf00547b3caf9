// What is shown in place of content: loading, empty, and each kind of failure with what to do about it.
/** @import { Remote } from '../state/remote.js' */
/** @import { Child } from './dom.js' */
import { Problem } from '../api/http.js';
import { scopedHref } from '../state/session.js';
import { h } from './dom.js';
import { relative } from './format.js';
import { link, literal } from './values.js';

const OVERDUE = new Problem(503, 'They have not answered for some seconds. The console keeps trying.');

/** @template T @param {Remote<T>} remote @param {(value: T) => Child} view @returns {Child} */
export function loaded(remote, view) {
  const { value, error } = remote;
  const age = value === undefined ? undefined : `What is shown was loaded ${relative(remote.loadedAt)}.`;
  const warning = error ? failure(error, () => remote.refresh(), age) : remote.isOverdue && failure(OVERDUE, undefined, age);
  return value === undefined ? warning || loading() : [warning, view(value)];
}

export const loading = (text = 'Loading…') => h('p.loading', { role: 'status' }, text);

/** @param {string} title @param {Child} [advice] */
export const empty = (title, advice) => h('div.empty', h('strong', title), advice && h('p', advice));

/** @param {unknown} error @param {() => unknown} [retry] @param {string} [note] */
export function failure(error, retry, note) {
  const { title, advice } = explain(error);
  return h('div.failure', { key: 'failure', role: 'alert' },
    h('div',
      h('strong', title),
      h('p.detail', detailOf(error)),
      error instanceof Problem && error.violations.map(({ pointer, detail }) => h('p.detail', literal(pointer || '/'), ` ${detail}`)),
      h('p', advice, note && h('span', { 'aria-live': 'off' }, ` ${note}`))),
    retry && h('button', { type: 'button', onclick: retry }, 'Try again'));
}

/** @param {unknown} error */
export const detailOf = error => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error @returns {{title: string, advice?: Child}} */
export function explain(error) {
  if (!(error instanceof Problem)) return { title: 'The console could not read the answer', advice: 'Reload the page.' };
  switch (error.status) {
    case 0:
      return { title: 'The console has stopped', advice: ['Run ', h('code', 'millrace console'), ' again, and open the new URL that it prints.'] };
    case 401:
      return { title: 'The brokers refuse your credentials', advice: 'Renew your token or log in to the cluster, and start the console again.' };
    case 403:
      return { title: 'You may not do this', advice: 'Switch to a namespace in which you have a role, or ask an administrator for one that allows it.' };
    case 404:
      return { title: 'Not found', advice: ['It may have been deleted. ', link(scopedHref(''), 'The overview'), ' lists what exists.'] };
    case 410:
      return { title: 'Retention has removed these messages', advice: 'Search again from the start.' };
    case 429:
      return { title: 'The brokers are busy', advice: 'Nothing was done. Try again in a moment.' };
    case 502:
    case 503:
      return { title: error === OVERDUE ? 'The brokers are slow or down' : 'The brokers are unavailable', advice: ['Check that they run and can be reached, as with ', h('code', 'millrace nodes'), '.'] };
    case 504:
      return { title: 'The brokers did not answer in time', advice: 'A change may have taken effect all the same, so look before you repeat it.' };
    default:
      return error.status < 500
        ? { title: 'The request was refused', advice: 'Correct it, and try again.' }
        : { title: 'Millrace has a fault', advice: "The broker's log may say more." };
  }
}
