// What can be done with dead letters and failing messages.
/** @import { FailureKind, Ref } from '../../api/types.js' */
/** @import { Child } from '../../view/dom.js' */
import { actOnFailures, summarizeFailures } from '../../api/subscriptions.js';
import { qualified } from '../../routes.js';
import { confirmAction } from '../../view/confirm.js';
import { h } from '../../view/dom.js';
import { actionButton } from '../../view/forms.js';
import { facts, literal, reasonText, tenantName } from '../../view/values.js';

/** @typedef {{tenant?: string, key?: string, reason?: string, reasonContains?: string}} Narrowing */
/** @typedef {{subscription: Ref, kind: FailureKind, after: () => void}} Target */

export const NOUNS = { 'dead-letters': 'dead letter', failing: 'failing message' };

const ACTIONS = [
  {
    kind: 'dead-letters', route: 'redrive', verb: 'Redrive', done: 'Redrove', danger: false,
    effect: 'Each is delivered again from its first attempt, behind the newer messages of its key.',
  },
  {
    kind: 'dead-letters', route: 'purge', verb: 'Purge', done: 'Purged', danger: true,
    effect: 'Each is deleted. This cannot be undone.',
  },
  {
    kind: 'failing', route: 'dead-letter', verb: 'Give up', done: 'Gave up', danger: true,
    effect: 'Each becomes a dead letter, and the next message of its key goes out ahead of it.',
  },
];

/** @param {Target} target @param {{ids: string[]} | Narrowing} selection @param {string} [object] What follows the verb on each button. */
export function failureButtons({ subscription, kind, after }, selection, object) {
  const ids = 'ids' in selection ? selection.ids : undefined;
  const narrowing = 'ids' in selection ? {} : selection;
  return ACTIONS.filter(action => action.kind === kind).map(({ route, effect, ...words }) =>
    actionButton(`${words.verb}${object ? ` ${object}` : ''}…`, () => confirmAction({
      ...words,
      noun: NOUNS[kind],
      body: [
        facts([['Subscription', qualified(subscription)], ...ids ? [] : described(narrowing)]),
        h('p', effect, !ids && ' Any that match and fail before you confirm are included.'),
      ],
      count: async signal => ids?.length ?? (await summarizeFailures(subscription, kind, narrowing, signal)).count,
      act: () => actOnFailures(subscription, `${kind}/${route}`, ids ? { ids } : { ...narrowing, all: true }),
      after,
    }), { disabled: ids?.length === 0 }));
}

/** @param {Narrowing} narrowing */
function described({ tenant, key, reason, reasonContains }) {
  /** @type {[string, Child][]} */
  const pairs = [['Tenant', tenant === undefined ? 'all' : tenantName(tenant)], ['Reason', reason === undefined ? 'any' : reasonText(reason)]];
  if (reasonContains !== undefined) pairs.push(['Containing', literal(reasonContains)]);
  if (key !== undefined) pairs.push(['Key', literal(key)]);
  return pairs;
}
