// Finds resources by name, and messages by id or key wherever they may be: stored, delayed or dead.
/** @import { CloudEvent, Attributes, Page, Params } from '../api/types.js' */
/** @import { Route } from '../routes.js' */
/** @import { Topology } from '../state/watch.js' */
import { listFailures } from '../api/subscriptions.js';
import { listDelayed, listMessages } from '../api/topics.js';
import { amended, delayedHref, failureHref, messageHref, qualified } from '../routes.js';
import { Pager } from '../state/pager.js';
import { nameOf, scopeInWords, session } from '../state/session.js';
import { watchTopology } from '../state/watch.js';
import { troubledFirst } from '../trouble.js';
import { h } from '../view/dom.js';
import { heading, section, tabs } from '../view/layout.js';
import { typeColumn } from '../view/message-table.js';
import { Slicer, paged } from '../view/pages.js';
import { detailOf, empty, loaded, loading } from '../view/states.js';
import { subscriptionTable } from '../view/subscription-table.js';
import { table } from '../view/table.js';
import { topicTable } from '../view/topic-table.js';
import { ago, link, literal, tenantName, tenantOf } from '../view/values.js';

/** @typedef {{href: string, event: CloudEvent, time?: string}} Hit */
/** @typedef {{name: string, attributes: Attributes, search: (params: Params, signal: AbortSignal) => Promise<Page<Hit>>}} Place */

/** @param {Route} route @param {AbortSignal} signal @returns {import('./open.js').Screen} */
export function searchScreen(route, signal) {
  const { q = '' } = route.params;
  const openedAt = Date.now();
  const live = watchTopology(signal, session.scope);
  const slicers = { subscriptions: new Slicer(10), topics: new Slicer(10) };
  /** @type {(() => import('../view/dom.js').Child) | undefined} */
  let messages;

  /** @param {Topology} topology */
  function view(topology) {
    // What was loaded on an earlier screen may lack places to look in.
    if (live.loadedAt < openedAt) return loading();
    const wanted = q.toLowerCase();
    const named = new Set(topology.groups.filter(({ name }) => name.includes(wanted)).map(group => `${group.namespace}/${group.subscription}`));
    const subscriptions = troubledFirst(topology.subscriptions.filter(row => nameOf(row).includes(wanted) || named.has(qualified(row))));
    const topics = topology.topics.filter(row => nameOf(row).includes(wanted));
    // Looking for a message scans logs, which someone who has typed a name does not want.
    const by = route.params.by ?? (subscriptions.length || topics.length ? undefined : 'id');
    if (by === 'id' || by === 'key') messages ??= messageSearch(places(topology), by, q, signal);
    return [
      subscriptions.length > 0 && section('Subscriptions', slicers.subscriptions.view(subscriptions, subscriptionTable)),
      topics.length > 0 && section('Topics', slicers.topics.view(topics, topicTable)),
      section('Messages',
        messages?.() ?? empty('Not searched yet', 'Choose by id or by key to look through the topics and the dead letters.'),
        tabs(['id', 'key'].map(choice => ({ label: `By ${choice}`, href: amended(route, { by: choice }), current: by === choice })), 'choices')),
    ];
  }

  return { title: 'Search', live, view: () => [heading(`Search in ${scopeInWords()}`, literal(q)), loaded(live, view)] };
}

/** @param {Topology} topology @returns {Place[]} */
const places = ({ topics, subscriptions }) => [
  ...topics.filter(({ state }) => state === 'active').map(topic => place(`Topic ${nameOf(topic)}`, topic,
    (params, signal) => listMessages(topic, { ...params, order: 'newest' }, signal),
    row => ({ href: messageHref(topic, row), event: row.event, time: row.storedAt }))),
  ...topics.filter(({ status, problem }) => problem || status?.delayed).map(topic => place(`Delayed in ${nameOf(topic)}`, topic,
    (params, signal) => listDelayed(topic, params, signal),
    row => ({ href: delayedHref(topic, row.event), event: row.event, time: row.deliverAt }))),
  ...subscriptions.filter(({ status, problem }) => problem || status?.deadLetters).map(subscription => place(`Dead letters of ${nameOf(subscription)}`, subscription,
    (params, signal) => listFailures(subscription, 'dead-letters', params, signal),
    row => ({ href: failureHref(subscription, row.id, row.event.id), event: row.event, time: row.failedAt }))),
];

/**
 * @template T
 * @param {string} name @param {Attributes} attributes
 * @param {(params: Params, signal: AbortSignal) => Promise<Page<T>>} list @param {(row: T) => Hit} toHit @returns {Place}
 */
const place = (name, attributes, list, toHit) => ({
  name,
  attributes,
  async search(params, signal) {
    const page = await list(params, signal);
    return { ...page, items: page.items.map(toHit) };
  },
});

/** Goes through the places as one list. @param {Place[]} all @param {'id' | 'key'} by @param {string} text @param {AbortSignal} lifetime */
function messageSearch(all, by, text, lifetime) {
  /** Why a place could not be searched. @type {Map<string, string>} */
  const missed = new Map();
  const pager = new Pager(lifetime, async ({ cursor: position = '[0]', limit }, signal) => {
    const [index, cursor] = JSON.parse(position);
    const current = all[index];
    if (!current) return { items: [] };
    const page = await current.search({ [by]: text, cursor, limit }, signal).catch(error => {
      signal.throwIfAborted();
      missed.set(current.name, detailOf(error));
      return /** @type {Page<Hit>} */ ({ items: [] });
    });
    const next = page.cursor === undefined ? [index + 1] : [index, page.cursor];
    return { items: page.items.map(hit => ({ ...hit, place: current })), cursor: JSON.stringify(next), remaining: page.remaining };
  });
  return () => [
    paged(pager, hits => table('Messages', hits, hit => hit.href, [
      { title: 'Id', kind: 'lead', cell: hit => link(hit.href, literal(hit.event.id)) },
      { title: 'Found in', cell: hit => hit.place.name },
      { title: 'Time', cell: hit => ago(hit.time) },
      typeColumn,
      { title: 'Tenant', cell: hit => tenantName(tenantOf(hit.place.attributes, hit.event)) },
      { title: 'Key', cell: hit => literal(hit.event[hit.place.attributes.keyAttribute]) },
    ]), empty(`No message has this ${by}`,
      `It must match exactly. Try it as ${by === 'id' ? 'a key' : 'an id'}, or in another namespace. A Queue drops a message once it is settled.`)),
    [...missed].map(([name, cause]) => h('p.hint', `${name} could not be searched: ${cause}`)),
  ];
}
