// Decides what is wrong with a subscription, a topic or the cluster, and where to look next.
/** @import { Cluster, Subscription, SubscriptionStatus, Topic, Workers } from './api/types.js' */
import { backlogHref, href, parseQualified, qualified, subscriptionHref, topicHref } from './routes.js';
import { counted, duration, timestamp } from './view/format.js';
import { exact } from './view/text.js';

/** @typedef {{level: 'bad' | 'warn', label: string, text: string, href: string}} Finding */

/** A backlog whose oldest message is older than this has fallen behind. */
const BEHIND_SECONDS = 300;
/** Workers that have work, hold none and have not asked for this long are taken to be gone. */
const SILENT_SECONDS = 30;

/** The worst first. @param {Subscription} subscription @returns {Finding[]} */
export function subscriptionFindings(subscription) {
  const { state, status, problem } = subscription;
  const here = subscriptionHref(subscription);
  if (state === 'retained') return [];
  if (!status) return [bad('Unavailable', problem ?? 'Its status could not be had.', here)];

  const findings = [];
  const pausedTenants = status.pausedTenants?.length ?? 0;
  if (status.failing) {
    findings.push(bad('Failing', `${counted(status.failing, 'message')} failed and will be tried again.`, subscriptionHref(subscription, 'failing')));
  }
  for (const { tier, backlog } of state === 'paused' ? [] : status.workers?.filter(isUnserved) ?? []) {
    findings.push(bad('No worker', `No worker${tier && ` of the tier ${tier}`} is asking for ${counted(backlog, 'waiting message')}.`, here));
  }
  if (status.deadLetters) {
    findings.push(warn('Dead letters', `${counted(status.deadLetters, 'dead letter')} to redrive or purge.`, subscriptionHref(subscription, 'dead-letters')));
  }
  if (state === 'paused') {
    findings.push(warn('Paused', `Its manifest pauses it, with ${counted(status.backlog, 'message')} waiting.`, subscriptionHref(subscription, 'yaml')));
  } else if (status.oldestAgeSeconds > BEHIND_SECONDS) {
    findings.push(warn('Behind', `Its oldest message has waited ${duration(status.oldestAgeSeconds)}.${dominantTenant(status)}`, backlogHref(subscription)));
  }
  if (pausedTenants) findings.push(warn('Tenant paused', `Delivery is paused for ${counted(pausedTenants, 'tenant')}.`, here));
  if (status.startsAt) findings.push(warn('Starts later', `It passes over all that is published until ${timestamp(status.startsAt)}.`, here));
  return findings;
}

/** @param {Workers} workers */
export const isUnserved = ({ backlog, inFlight, lastAskedSeconds = Infinity }) => backlog > 0 && !inFlight && lastAskedSeconds > SILENT_SECONDS;

/** The worst first. @param {Topic} topic @returns {Finding[]} */
export function topicFindings(topic) {
  const { state, status, problem } = topic;
  if (state === 'retained') return [];
  if (!status) return [bad('Unavailable', problem ?? 'Its status could not be had.', topicHref(topic))];

  const findings = [];
  if (status.full) findings.push(bad('Full', status.full, topicHref(topic, 'subscribers')));
  if (status.change) findings.push(warn('Changing', status.change, topicHref(topic, 'partitions')));
  if (status.unmatched) {
    findings.push(warn('Unmatched', `No subscription's filter matches ${counted(status.unmatched, 'message')}.`, topicHref(topic)));
  }
  for (const holder of status.heldBy ?? []) {
    const text = `${holder.subscription} is ${holder.state}, and holds ${counted(holder.messages, 'message')} in this Queue.`;
    findings.push(warn('Held', text, subscriptionHref(parseQualified(holder.subscription))));
  }
  return findings;
}

/** The worst first. @param {Cluster} cluster @returns {Finding[]} */
export function clusterFindings({ nodes, leaderless }) {
  const here = href('cluster');
  /** @param {string} state */
  const brokers = state => nodes.filter(node => node.state === state);
  return [
    ...leaderless ? [bad('No leader', `${counted(leaderless, 'partition')} can neither take nor deliver messages. Bring back a majority of the replicas.`, here)] : [],
    ...brokers('down').map(({ address }) => bad('Broker down', `${address} is out of touch. Look at its pod or process, and at its log.`, here)),
    ...brokers('full').map(({ address }) => bad('Disk full', `${address} has no room left. Grow its volume, or shorten a retention.`, here)),
  ];
}

/** Sorts by the worst finding, then by backlog, then by name. @param {Subscription[]} subscriptions */
export function troubledFirst(subscriptions) {
  return subscriptions
    .map(subscription => ({ subscription, rank: rank(subscriptionFindings(subscription)), backlog: subscription.status?.backlog ?? 0 }))
    // The backlogs of healthy subscriptions change with every poll, and would shuffle the rows.
    .sort((a, b) => b.rank - a.rank || (a.rank && b.backlog - a.backlog) || (qualified(a.subscription) < qualified(b.subscription) ? -1 : 1))
    .map(({ subscription }) => subscription);
}

/** @param {Finding[]} findings */
export const rank = ([worst]) => (worst ? { bad: 2, warn: 1 }[worst.level] : 0);

/** @param {SubscriptionStatus} status */
function dominantTenant({ backlog, tenants: [largest] }) {
  if (!largest?.tenant || largest.backlog <= backlog / 2) return '';
  return ` ${Math.floor(100 * largest.backlog / backlog)}% of the backlog is from ${exact(largest.tenant)}.`;
}

/** @param {Finding['level']} level @returns {(label: string, text: string, href: string) => Finding} */
const finding = level => (label, text, target) => ({ level, label, text, href: target });
const bad = finding('bad');
const warn = finding('warn');
