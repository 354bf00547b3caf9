// The resources that screens keep up to date. Each answer also goes into the history.
/** @import { Group, Ref, Subscription, Topic } from '../api/types.js' */
import { getCluster } from '../api/cluster.js';
import { getSubscription, listGroups, listSubscriptions } from '../api/subscriptions.js';
import { getTopic, listTopics } from '../api/topics.js';
import { qualified } from '../routes.js';
import { record } from './history.js';
import { POLL_MS } from './poll.js';
import { Remote } from './remote.js';
import { noteNamespaces } from './session.js';

/** @typedef {{topics: Topic[], subscriptions: Subscription[], groups: Group[]}} Topology */

/** The names under which the history has their figures. @param {Ref} ref */
export const topicOwner = ref => `topic ${qualified(ref)}`;
/** @param {Ref} ref */
export const subscriptionOwner = ref => `subscription ${qualified(ref)}`;
/** @param {string} scope */
export const scopeOwner = scope => `scope ${scope}`;

/** @param {AbortSignal} signal @param {string} scope @returns {Remote<Topology>} */
export const watchTopology = (signal, scope) => watch(signal, scopeOwner(scope), async () => {
  const [topics, subscriptions, groups] = await Promise.all([
    listTopics(scope, signal), listSubscriptions(scope, signal), listGroups(scope, signal),
  ]);
  noteNamespaces([...topics, ...subscriptions]);
  topics.forEach(recordTopic);
  subscriptions.forEach(recordSubscription);
  record(scopeOwner(scope), totals({ topics, subscriptions, groups }));
  return { topics, subscriptions, groups };
});

/** @param {AbortSignal} signal @param {Ref} ref */
export const watchTopic = (signal, ref) => watch(signal, topicOwner(ref), async () => recordTopic(await getTopic(ref, signal)));

/** @param {AbortSignal} signal @param {Ref} ref */
export const watchSubscription = (signal, ref) =>
  watch(signal, subscriptionOwner(ref), async () => recordSubscription(await getSubscription(ref, signal)));

/** @param {AbortSignal} signal */
export const watchCluster = signal => watch(signal, 'cluster', () => getCluster(signal));

/** @param {Topology} topology */
export function totals({ topics, subscriptions }) {
  const statuses = subscriptions.flatMap(({ state, status }) => (state === 'retained' ? [] : status ?? []));
  return {
    published: topics.reduce((sum, { status }) => sum + (status?.publishedPerSecond ?? 0), 0),
    settled: statuses.reduce((sum, status) => sum + (status.settledPerSecond ?? 0), 0),
    backlog: statuses.reduce((sum, status) => sum + status.backlog, 0),
    age: statuses.reduce((oldest, status) => Math.max(oldest, status.oldestAgeSeconds), 0),
  };
}

/** @template T @param {AbortSignal} signal @param {string} name @param {() => Promise<T>} load */
const watch = (signal, name, load) => new Remote(signal, load, { everyMs: POLL_MS, name });

/** @param {Topic} topic */
function recordTopic(topic) {
  record(topicOwner(topic), { published: topic.status?.publishedPerSecond, messages: topic.status?.messages });
  return topic;
}

/** @param {Subscription} subscription */
export function recordSubscription(subscription) {
  const { status } = subscription;
  record(subscriptionOwner(subscription), { backlog: status?.backlog, age: status?.oldestAgeSeconds, settled: status?.settledPerSecond });
  return subscription;
}
