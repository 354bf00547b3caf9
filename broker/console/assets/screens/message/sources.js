// Finds the one message that a URL names: stored in a topic, delayed, or kept as a failure.
/** @import { Attributes, CloudEvent, FailureKind, Params, Ref } from '../../api/types.js' */
/** @import { Child } from '../../view/dom.js' */
import { getSubscription, listFailures } from '../../api/subscriptions.js';
import { getTopic, listDelayed, listMessages } from '../../api/topics.js';
import { qualified, subscriptionHref, topicHref, topicOf } from '../../routes.js';
import { findInPages } from '../../state/pager.js';
import { nameOf } from '../../state/session.js';
import { link, moment, reasonText, tenantOf } from '../../view/values.js';

/**
 * @typedef {object} Source
 * @property {Child} kicker
 * @property {Ref} topic
 * @property {Attributes} attributes
 * @property {string[]} subscribers As `namespace/name`.
 * @property {Params} [question] Names the message to `why`.
 * @property {CloudEvent} [event] Absent if the message is not there.
 * @property {string} whyMissing
 * @property {() => [string, Child][]} facts
 * @property {{subscription: Ref, kind: FailureKind, id: string}} [failure]
 */

/** @param {Ref} ref @param {string} partition @param {string} offset @param {AbortSignal} signal @returns {Promise<Source>} */
export async function storedSource(ref, partition, offset, signal) {
  const [topic, { items: [message] }] = await Promise.all([getTopic(ref, signal), listMessages(ref, { partition, offset }, signal)]);
  return {
    kicker: ['Message in ', link(topicHref(ref), nameOf(ref))],
    topic,
    attributes: topic,
    subscribers: topic.status?.subscribers ?? [],
    question: { partition, offset },
    event: message?.event,
    whyMissing: `Partition ${partition} has no message at offset ${offset}. A Queue drops one once it is settled; retention and compaction remove others.`,
    facts: () => [
      ['Stored', moment(message?.storedAt)],
      ['Position', `partition ${partition}, offset ${offset}${message?.version ? `, version ${message.version} of its key` : ''}`],
    ],
  };
}

/** @param {Ref} ref @param {Params} params @param {AbortSignal} signal @returns {Promise<Source>} */
export async function delayedSource(ref, { id, tenant, key }, signal) {
  const [topic, message] = await Promise.all([
    getTopic(ref, signal),
    findInPages(cursor => listDelayed(ref, { id, tenant, key, cursor }, signal), () => true),
  ]);
  return {
    kicker: ['Delayed message in ', link(topicHref(ref, 'delayed'), nameOf(ref))],
    topic,
    attributes: topic,
    subscribers: topic.status?.subscribers ?? [],
    question: { id, tenant },
    event: message?.event,
    whyMissing: 'It no longer waits: it has fallen due, or was cancelled.',
    facts: () => [['Due', moment(message?.deliverAt)]],
  };
}

/**
 * @param {Ref} ref @param {FailureKind} kind @param {string} failureId @param {string | undefined} id The event's.
 * @param {AbortSignal} signal @returns {Promise<Source>}
 */
export async function failureSource(ref, kind, failureId, id, signal) {
  const [subscription, failure] = await Promise.all([
    getSubscription(ref, signal),
    findInPages(cursor => listFailures(ref, kind, { id, cursor }, signal), row => row.id === failureId),
  ]);
  // The failure can be shown without the topic's status, which only names the other subscribers.
  const topic = await getTopic(topicOf(subscription), signal).catch(() => undefined);
  const others = (topic?.status?.subscribers ?? []).filter(name => name !== qualified(ref));
  return {
    kicker: [kind === 'failing' ? 'Failing message of ' : 'Dead letter of ', link(subscriptionHref(ref, kind), nameOf(ref))],
    topic: topicOf(subscription),
    attributes: subscription,
    subscribers: [qualified(ref), ...others],
    question: failure ? { id: failure.event.id, tenant: tenantOf(subscription, failure.event) } : id === undefined ? undefined : { id },
    event: failure?.event,
    whyMissing: kind === 'failing' ? 'It no longer fails: it was handled, or became a dead letter.' : 'It has been redriven or purged.',
    facts: () => [['Reason', reasonText(failure?.reason ?? '')], ['Failed', moment(failure?.failedAt)], ['Attempts', failure?.attempts]],
    failure: failure ? { subscription: ref, kind, id: failureId } : undefined,
  };
}
