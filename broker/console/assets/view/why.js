// Where a message stands in a subscription, and why.
/** @import { Ref, Why } from '../api/types.js' */
import { failureHref, failureKind, messageHref } from '../routes.js';
import { h } from './dom.js';
import { detailOf, explain } from './states.js';
import { badge, link, literal, muted } from './values.js';

/** @type {Record<string, [level: string, label: string]>} */
const STATES = {
  Delayed: ['idle', 'Delayed'],
  Filtered: ['idle', 'Filtered out'],
  Ready: ['ok', 'Ready'],
  Out: ['ok', 'With a worker'],
  BackingOff: ['bad', 'Backing off'],
  BehindKey: ['warn', 'Behind its key'],
  Paused: ['warn', 'Paused'],
  Limited: ['warn', 'Limited'],
  NoWorker: ['bad', 'No worker'],
  DeadLetter: ['bad', 'Dead letter'],
  Settled: ['ok', 'Settled'],
};

/** @param {{value?: Why, error?: unknown}} answer */
export function stateBadge({ value, error }) {
  if (!value) return error ? badge('idle', 'Unknown') : muted('Asking…');
  return badge(...STATES[value.state] ?? ['idle', value.state]);
}

/** @param {{value?: Why, error?: unknown}} answer @param {Ref} topic @param {Ref} subscription @param {string} [eventId] */
export function explanation({ value, error }, topic, subscription, eventId) {
  if (!value) return Boolean(error) && muted(`${explain(error).title}. ${detailOf(error)}`);
  const { detail, behind, failureId, id = eventId } = value;
  return h('div.explanation',
    h('bdi', detail),
    behind && link(messageHref(topic, behind), ['Open ', literal(behind.id)]),
    failureId && id && link(failureHref(subscription, failureId, id), failureKind(failureId) === 'failing' ? 'Open the failure' : 'Open the dead letter'));
}
