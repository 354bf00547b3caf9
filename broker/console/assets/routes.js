// The hash URL of every view: reading one, and writing each.
/** @import { CloudEvent, FailureKind, Params, Position, Ref, Subscription, Topic } from './api/types.js' */
import { queryString } from './api/http.js';

/**
 * @typedef {object} Route
 * @property {string} section The first segment of the path. Empty for the overview.
 * @property {Ref} [ref] The topic or the subscription.
 * @property {string[]} rest The segments after its name.
 * @property {string} path
 * @property {string} subject Routes with the same subject keep the focus and the scroll position.
 * @property {Record<string, string | undefined>} params
 */

const NAME = /^[a-z0-9][a-z0-9.-]*$/;

/** @param {string} hash @returns {Route} */
export function parseRoute(hash) {
  const [path = '', ...query] = hash.replace(/^#\/?/, '').split('?');
  const [section = '', namespace = '', name = '', ...rest] = path.split('/');
  const ref = NAME.test(namespace) && NAME.test(name) ? { namespace, name } : undefined;
  const params = Object.fromEntries(new URLSearchParams(query.join('?')));
  const subject = rest.length > 1 ? path : [section, namespace, name].join('/');
  return { section, ref, rest, path, subject, params };
}

/** @param {string} href */
export function go(href) {
  if (href === location.hash) dispatchEvent(new HashChangeEvent('hashchange'));
  else location.hash = href;
}

/** @param {string} path @param {Params} [params] */
export const href = (path, params = {}) => `#/${path}${queryString(params)}`;

/** The same view with some parameters changed. `undefined` removes one. @param {Route} route @param {Params} changes */
export const amended = (route, changes) => href(route.path, { ...route.params, ...changes });

/** @param {Ref} topic @param {string} [tab] @param {Params} [params] */
export const topicHref = (topic, tab, params) => href(`topics/${qualified(topic)}${tab ? `/${tab}` : ''}`, params);

/** @param {Ref} subscription @param {string} [tab] @param {Params} [params] */
export const subscriptionHref = (subscription, tab, params) =>
  href(`subscriptions/${qualified(subscription)}${tab ? `/${tab}` : ''}`, params);

/** @param {Ref} topic @param {Position} position */
export const messageHref = (topic, { partition, offset }) => topicHref(topic, `messages/${partition}/${offset}`);

/** A delayed message has no offset yet. Its tenant and key shorten the search for it. @param {Topic} topic @param {CloudEvent} event */
export const delayedHref = (topic, event) => topicHref(topic, 'delayed/message', {
  id: event.id,
  tenant: String(event[topic.tenantAttribute] ?? ''),
  key: event[topic.keyAttribute]?.toString(),
});

/** @param {Ref} subscription @param {string} failureId @param {string} eventId */
export const failureHref = (subscription, failureId, eventId) =>
  subscriptionHref(subscription, `${failureKind(failureId)}/${failureId}`, { id: eventId });

/** @param {string} failureId @returns {FailureKind} */
export const failureKind = failureId => (failureId.startsWith('d') ? 'dead-letters' : 'failing');

/** @param {Ref} subscription @param {string} [tenant] */
export const backlogHref = (subscription, tenant) => subscriptionHref(subscription, 'backlog', { tenant });

/** @param {Subscription} subscription @returns {Ref} */
export const topicOf = subscription => ({ namespace: subscription.topicNamespace, name: subscription.topic });

/** @param {Ref} ref */
export const qualified = ref => `${ref.namespace}/${ref.name}`;

/** @param {string} text As `namespace/name`. @returns {Ref} */
export function parseQualified(text) {
  const [namespace = '', name = ''] = text.split('/');
  return { namespace, name };
}
