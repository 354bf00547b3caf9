// The messages behind a backlog. No route lists the unsettled ones, so this reads the topic from the time
// of the oldest, and asks where each message stands.
/** @import { Subscription, Why } from '../../api/types.js' */
/** @import { Tab, TabContext } from './screen.js' */
import { Problem } from '../../api/http.js';
import { getSubscription, listTenants, why } from '../../api/subscriptions.js';
import { listMessages } from '../../api/topics.js';
import { topicOf } from '../../routes.js';
import { Answers } from '../../state/answers.js';
import { Pager } from '../../state/pager.js';
import { poll } from '../../state/poll.js';
import { h } from '../../view/dom.js';
import { filterForm } from '../../view/forms.js';
import { messageTable, positionOf } from '../../view/message-table.js';
import { paged } from '../../view/pages.js';
import { empty } from '../../view/states.js';
import { stateBadge } from '../../view/why.js';

/** Covers the time between learning the oldest message's age and reading. */
const MARGIN_MS = 250;
/** Longer than other polls, since it is a call for each row. */
const STATES_EVERY_MS = 5000;

/** @param {TabContext} context @returns {Tab} */
export function backlogTab({ ref, route, signal: lifetime }) {
  const { tenant, key } = route.params;
  /** @type {Answers<Why>} */
  const states = new Answers(lifetime);
  void poll(lifetime, STATES_EVERY_MS, async () => states.refresh());
  /** @type {Subscription | undefined} */
  let known;

  const pager = new Pager(lifetime, async (page, signal) => {
    if (known && page.cursor) return listMessages(topicOf(known), { tenant, key, ...page }, signal);
    const asked = performance.now();
    known = await getSubscription(ref, signal);
    if (known.problem) throw new Problem(503, known.problem);
    const counts = tenant === undefined ? known.status : (await listTenants(ref, { tenant }, signal)).items[0];
    if (!counts?.backlog) return { items: [] };
    const from = `-${Math.ceil(counts.oldestAgeSeconds + (performance.now() - asked + MARGIN_MS) / 1000)}s`;
    return listMessages(topicOf(known), { tenant, key, from, ...page }, signal);
  }, { size: 25 });

  return subscription => {
    states.keepOnly(pager.items.map(positionOf));
    return [
      filterForm(route, [{ name: 'tenant', label: 'Tenant' }, { name: 'key', label: 'Key' }]),
      paged(pager, messages => [
        h('p.hint', "The topic's messages from the time of the oldest unsettled one, and where each stands in this subscription."),
        messageTable(topicOf(subscription), subscription, messages, {
          title: 'State',
          cell(message) {
            const { partition, offset } = message;
            const answer = states.get(positionOf(message), () => why(ref, { partition, offset }, lifetime));
            return h('span', { title: answer.value?.detail }, stateBadge(answer));
          },
        }),
      ], empty('Nothing to list', 'These messages are all settled, or are redriven dead letters, which only a worker gets.')),
    ];
  };
}
