/** @import { Topic } from '../api/types.js' */
import { topicHref } from '../routes.js';
import { history } from '../state/history.js';
import { nameOf } from '../state/session.js';
import { topicOwner } from '../state/watch.js';
import { topicFindings } from '../trouble.js';
import { sparkline } from './charts.js';
import { h } from './dom.js';
import { bytes, rate } from './format.js';
import { healthBadge } from './layout.js';
import { table } from './table.js';
import { countLink, link, muted } from './values.js';

/** @param {Topic[]} topics */
export const topicTable = topics => table('Topics', topics, nameOf, [
  { title: 'Topic', kind: 'lead', cell: row => link(topicHref(row), nameOf(row)) },
  { title: 'State', cell: row => healthBadge(topicFindings(row), row.state) },
  { title: 'Type', cell: row => muted(row.type) },
  {
    title: 'Published',
    kind: 'number',
    cell: row => (row.status?.publishedPerSecond ? h('a.count', { href: topicHref(row, '', { follow: 1 }) }, rate(row.status.publishedPerSecond)) : muted('–')),
  },
  { title: 'Trend of publishing', kind: 'chart', cell: row => sparkline(history(topicOwner(row), 'published')) },
  { title: 'Messages', kind: 'number', cell: row => countLink(row.status?.messages, topicHref(row)) },
  { title: 'Size', kind: 'number', cell: ({ status }) => (status ? bytes(status.bytes) : muted('–')) },
  { title: 'Delayed', kind: 'number', cell: row => countLink(row.status && (row.status.delayed ?? 0), topicHref(row, 'delayed')) },
]);
