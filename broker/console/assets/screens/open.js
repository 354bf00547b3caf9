// Which screen a route opens.
/** @import { Route } from '../routes.js' */
/** @import { Child } from '../view/dom.js' */
import { scopedHref } from '../state/session.js';
import { heading } from '../view/layout.js';
import { link } from '../view/values.js';
import { clusterScreen } from './cluster.js';
import { deadLetterIndexScreen } from './failures/index.js';
import { messageScreen } from './message/screen.js';
import { delayedSource, failureSource, storedSource } from './message/sources.js';
import { overviewScreen } from './overview/screen.js';
import { searchScreen } from './search.js';
import { subscriptionScreen } from './subscription/screen.js';
import { topicScreen } from './topic/screen.js';

/**
 * A screen lasts as long as its URL, and its signal then ends its requests.
 * @typedef {object} Screen
 * @property {string} title
 * @property {() => Child} view
 * @property {import('../state/remote.js').Remote<unknown>} [live] What the header reports the age of.
 */

/** @param {Route} route @param {AbortSignal} signal @returns {Screen} */
export function openScreen(route, signal) {
  return match(route, signal) ?? {
    title: 'No such page',
    view: () => heading('Not found', 'There is no such page', ['Check the address, or start from ', link(scopedHref(''), 'the overview'), '.']),
  };
}

/** @param {Route} route @param {AbortSignal} signal @returns {Screen | undefined} */
function match(route, signal) {
  const { section, ref, params, rest: [tab, item, offset] } = route;
  if (section === '') return overviewScreen(route, signal);
  if (section === 'search') return searchScreen(route, signal);
  if (section === 'dead-letters') return deadLetterIndexScreen(signal);
  if (section === 'cluster') return clusterScreen(signal);
  if (section === 'topics' && ref) {
    if (!item) return topicScreen(ref, route, signal);
    if (tab === 'messages' && offset) return messageScreen(route, signal, () => storedSource(ref, item, offset, signal));
    if (tab === 'delayed' && params.id) return messageScreen(route, signal, () => delayedSource(ref, params, signal));
  }
  if (section === 'subscriptions' && ref) {
    if (!item) return subscriptionScreen(ref, route, signal);
    if (tab === 'dead-letters' || tab === 'failing') return messageScreen(route, signal, () => failureSource(ref, tab, item, params.id, signal));
  }
  return undefined;
}
