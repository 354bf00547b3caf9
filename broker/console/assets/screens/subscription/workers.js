/** @import { Group, Subscription, Workers } from '../../api/types.js' */
/** @import { Tab, TabContext } from './screen.js' */
import { listGroupsOf } from '../../api/subscriptions.js';
import { backlogHref, subscriptionHref } from '../../routes.js';
import { Remote } from '../../state/remote.js';
import { isUnserved } from '../../trouble.js';
import { h } from '../../view/dom.js';
import { duration, number } from '../../view/format.js';
import { section } from '../../view/layout.js';
import { empty, loaded } from '../../view/states.js';
import { table } from '../../view/table.js';
import { badge, countLink, link, muted } from '../../view/values.js';

/** @param {TabContext} context @returns {Tab} */
export function workersSection({ ref, signal }) {
  const groups = new Remote(signal, () => listGroupsOf(ref, signal));
  return subscription => section('Workers', loaded(groups, all => {
    const workers = subscription.status?.workers ?? [];
    if (!workers.length) return empty('No worker is known', 'Apply a ConsumerGroup, or receive from this subscription.');
    return [
      workerTable(subscription, workers, all),
      subscription.state === 'active' && workers.some(isUnserved) &&
        h('p.hint', "Messages wait and no worker asks for them. Check that the group's pods run, and read their sidecars' logs."),
    ];
  }));
}

/** @param {Subscription} subscription @param {Workers[]} workers @param {Group[]} groups */
const workerTable = (subscription, workers, groups) => table('Workers', workers, ({ tier }) => tier, [
  { title: 'Serves', kind: 'lead', cell: ({ tier }) => (tier ? `Tier ${tier}` : workers.length > 1 ? 'All other tenants' : 'All tenants') },
  { title: 'State', cell: row => (row.inFlight ? badge('ok', 'Working') : isUnserved(row) && subscription.state === 'active' ? badge('bad', 'No worker') : badge('idle', 'Idle')) },
  {
    title: 'Groups',
    cell({ tier }) {
      const theirs = groups.filter(group => (group.tier ?? '') === tier);
      return theirs.length
        ? theirs.map(({ name, handler }) => h('div', link(subscriptionHref(subscription, 'yaml'), name), ' ', muted(handler ?? 'pulls')))
        : muted('none');
    },
  },
  { title: 'Backlog', kind: 'number', cell: ({ backlog }) => countLink(backlog, backlogHref(subscription)) },
  { title: 'In flight', kind: 'number', cell: ({ inFlight }) => countLink(inFlight, backlogHref(subscription)) },
  { title: 'Busy pods', kind: 'number', cell: ({ pods }) => number(pods) },
  { title: 'Last asked', kind: 'number', cell: ({ lastAskedSeconds }) => (lastAskedSeconds === undefined ? muted('never') : `${duration(lastAskedSeconds)} ago`) },
]);
