// The subscriptions that have dead letters.
/** @import { Subscription } from '../../api/types.js' */
import { subscriptionHref, topicHref, topicOf } from '../../routes.js';
import { nameOf, scopeInWords, session } from '../../state/session.js';
import { watchTopology } from '../../state/watch.js';
import { bar } from '../../view/charts.js';
import { h } from '../../view/dom.js';
import { counted } from '../../view/format.js';
import { heading } from '../../view/layout.js';
import { Slicer } from '../../view/pages.js';
import { empty, loaded } from '../../view/states.js';
import { table } from '../../view/table.js';
import { countLink, link } from '../../view/values.js';

/** @param {AbortSignal} signal @returns {import('../open.js').Screen} */
export function deadLetterIndexScreen(signal) {
  const live = watchTopology(signal, session.scope);
  const slicer = new Slicer(50);
  return {
    title: 'Dead letters',
    live,
    view: () => loaded(live, ({ subscriptions }) => {
      const rows = subscriptions.filter(countOf).sort((a, b) => countOf(b) - countOf(a));
      const total = rows.reduce((sum, row) => sum + countOf(row), 0);
      const unknown = subscriptions.filter(({ problem }) => problem).length;
      return [
        heading(`In ${scopeInWords()}`, total ? `${counted(total, 'dead letter')} in ${counted(rows.length, 'subscription')}` : 'No dead letters',
          unknown > 0 && `${counted(unknown, 'subscription')} gave no status, and may have more. The overview says why.`),
        total
          ? slicer.view(rows, shown => indexTable(shown, total))
          : empty('No subscription has given up a message', 'One that a worker rejects, or that runs out of attempts, is kept here until you redrive or purge it.'),
      ];
    }),
  };
}

/** @param {Subscription} subscription */
const countOf = subscription => subscription.status?.deadLetters ?? 0;

/** @param {Subscription[]} rows @param {number} total */
const indexTable = (rows, total) => table('Subscriptions', rows, nameOf, [
  { title: 'Subscription', kind: 'lead', cell: row => link(subscriptionHref(row, 'dead-letters'), nameOf(row)) },
  { title: 'Topic', cell: row => h('a.quiet', { href: topicHref(topicOf(row)) }, nameOf(topicOf(row))) },
  { title: 'Dead letters', kind: 'number', cell: row => countLink(countOf(row), subscriptionHref(row, 'dead-letters'), 'warn') },
  { title: 'Share', kind: 'chart', cell: row => bar(countOf(row), total) },
  { title: 'Failing', kind: 'number', cell: row => countLink(row.status?.failing, subscriptionHref(row, 'failing'), 'bad') },
]);
