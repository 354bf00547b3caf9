/** @import { Tab, TabContext } from './screen.js' */
import { ALL_NAMESPACES } from '../../api/resources.js';
import { listSubscriptions } from '../../api/subscriptions.js';
import { qualified, topicOf } from '../../routes.js';
import { POLL_MS } from '../../state/poll.js';
import { Remote } from '../../state/remote.js';
import { recordSubscription } from '../../state/watch.js';
import { troubledFirst } from '../../trouble.js';
import { h } from '../../view/dom.js';
import { Slicer } from '../../view/pages.js';
import { empty, loaded } from '../../view/states.js';
import { subscriptionTable } from '../../view/subscription-table.js';

/** @param {TabContext} context @returns {Tab} */
export function subscribersTab({ ref, signal }) {
  const slicer = new Slicer();
  const subscribers = new Remote(signal, async () => (await listSubscriptions(ALL_NAMESPACES, signal))
    .filter(row => qualified(topicOf(row)) === qualified(ref))
    .map(recordSubscription), { everyMs: POLL_MS });
  return {
    view: topic => loaded(subscribers, rows => {
      const listed = new Set(rows.map(qualified));
      const hidden = (topic.status?.subscribers ?? []).filter(name => !listed.has(name));
      return [
        rows.length > 0 && slicer.view(troubledFirst(rows), subscriptionTable),
        hidden.length > 0 && h('p.hint', `You have no access to these subscribers: ${hidden.join(', ')}.`),
        !rows.length && !hidden.length && empty('No subscriber', 'Apply a Subscription whose topicRef names this topic.'),
      ];
    }),
  };
}
