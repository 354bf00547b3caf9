/** @import { Subscription } from '../api/types.js' */
import { backlogHref, subscriptionHref, topicHref, topicOf } from '../routes.js';
import { history } from '../state/history.js';
import { nameOf } from '../state/session.js';
import { subscriptionOwner } from '../state/watch.js';
import { subscriptionFindings } from '../trouble.js';
import { sparkline } from './charts.js';
import { h } from './dom.js';
import { duration, rate } from './format.js';
import { healthBadge } from './layout.js';
import { table } from './table.js';
import { countLink, link, muted } from './values.js';

/** @param {Subscription[]} subscriptions */
export const subscriptionTable = subscriptions => table('Subscriptions', subscriptions, nameOf, [
  { title: 'Subscription', kind: 'lead', cell: row => link(subscriptionHref(row), nameOf(row)) },
  { title: 'State', cell: row => healthBadge(subscriptionFindings(row), row.state) },
  { title: 'Topic', cell: row => h('a.quiet', { href: topicHref(topicOf(row)) }, nameOf(topicOf(row))) },
  { title: 'Backlog', kind: 'number', cell: row => countLink(row.status?.backlog, backlogHref(row)) },
  { title: 'Trend of the backlog', kind: 'chart', cell: row => sparkline(history(subscriptionOwner(row), 'backlog')) },
  {
    title: 'Oldest',
    kind: 'number',
    cell: row => (row.status?.backlog ? h('a.count', { href: backlogHref(row) }, duration(row.status.oldestAgeSeconds)) : muted('–')),
  },
  { title: 'Settled', kind: 'number', cell: ({ status }) => (status?.settledPerSecond ? rate(status.settledPerSecond) : muted('–')) },
  { title: 'Failing', kind: 'number', cell: row => countLink(row.status?.failing, subscriptionHref(row, 'failing'), 'bad') },
  { title: 'Dead letters', kind: 'number', cell: row => countLink(row.status?.deadLetters, subscriptionHref(row, 'dead-letters'), 'warn') },
]);
