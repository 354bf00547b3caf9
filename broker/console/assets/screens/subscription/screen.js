/** @import { Ref, Subscription, SubscriptionStatus } from '../../api/types.js' */
/** @import { Route } from '../../routes.js' */
/** @import { Child } from '../../view/dom.js' */
import { listGroupsOf } from '../../api/subscriptions.js';
import { backlogHref, subscriptionHref, topicHref, topicOf } from '../../routes.js';
import { history } from '../../state/history.js';
import { nameOf, scopedHref } from '../../state/session.js';
import { subscriptionOwner, watchSubscription } from '../../state/watch.js';
import { subscriptionFindings } from '../../trouble.js';
import { figureRow } from '../../view/charts.js';
import { h } from '../../view/dom.js';
import { duration, number, rate } from '../../view/format.js';
import { findingList, heading, tabs } from '../../view/layout.js';
import { manifestsTab } from '../../view/manifests.js';
import { empty, loaded } from '../../view/states.js';
import { link } from '../../view/values.js';
import { failuresTab } from '../failures/tab.js';
import { backlogTab } from './backlog.js';
import { openSeek } from './seek.js';
import { stuckKeysSection } from './stuck-keys.js';
import { tenantsSection } from './tenants.js';
import { workersSection } from './workers.js';

/** @typedef {{ref: Ref, route: Route, signal: AbortSignal, changed: () => void}} TabContext */
/** @typedef {(subscription: Subscription) => Child} Tab */

/** @type {{path: string, label: string, open: (context: TabContext) => Tab}[]} */
const TABS = [
  { path: '', label: 'Status', open: statusTab },
  { path: 'backlog', label: 'Backlog', open: backlogTab },
  { path: 'failing', label: 'Failing', open: context => failuresTab(context, 'failing') },
  { path: 'dead-letters', label: 'Dead letters', open: context => failuresTab(context, 'dead-letters') },
  { path: 'yaml', label: 'YAML', open: yamlTab },
];

/** @param {Ref} ref @param {Route} route @param {AbortSignal} signal @returns {import('../open.js').Screen | undefined} */
export function subscriptionScreen(ref, route, signal) {
  const chosen = TABS.find(({ path }) => path === (route.rest[0] ?? ''));
  if (!chosen) return undefined;
  const live = watchSubscription(signal, ref);
  const changed = () => void live.refresh();
  const tab = chosen.open({ ref, route, signal, changed });

  /** @param {Subscription} subscription */
  function view(subscription) {
    const { status } = subscription;
    const kicker = `Subscription in ${subscription.namespace}`;
    if (subscription.state === 'retained') {
      return [heading(kicker, subscription.name), empty('It is deleted, and its position is retained', 'Apply its manifest again to resume it.')];
    }
    const topic = topicOf(subscription);
    /** @type {Record<string, number | undefined>} */
    const counts = { backlog: status?.backlog, failing: status?.failing, 'dead-letters': status?.deadLetters };
    return [
      heading(kicker, subscription.name, [`${subscription.delivery} delivery from `, link(topicHref(topic), nameOf(topic))],
        h('button', { onclick: () => openSeek(subscription, changed) }, 'Seek…')),
      tabs(TABS.map(entry => ({ label: entry.label, href: subscriptionHref(ref, entry.path), current: entry === chosen, count: counts[entry.path] }))),
      h('div.tab', { key: route.path }, status || chosen?.path === 'yaml' ? tab(subscription) : withoutStatus(subscription)),
    ];
  }

  return { title: chosen.path ? `${chosen.label} of ${ref.name}` : `Subscription ${ref.name}`, live, view: () => loaded(live, view) };
}

/** @param {Subscription} subscription */
const withoutStatus = subscription => [
  findingList(subscriptionFindings(subscription)),
  empty('Its messages, tenants and workers are unknown', ['Unless you lack access, look for a broker that is down in ', link(scopedHref('cluster'), 'the cluster'), '.']),
];

/** @param {Subscription} subscription @param {SubscriptionStatus} status */
function figures(subscription, { backlog, oldestAgeSeconds, settledPerSecond = 0, removed, removedBy = {} }) {
  const owner = subscriptionOwner(subscription);
  const href = backlogHref(subscription);
  const causes = Object.entries(removedBy).flatMap(([cause, count]) => (count ? `${number(count)} by ${cause}` : []));
  return figureRow([
    { label: 'Backlog', value: number(backlog), samples: history(owner, 'backlog'), href },
    { label: 'Oldest message', value: backlog ? duration(oldestAgeSeconds) : '–', samples: history(owner, 'age'), href },
    { label: 'Settled', value: rate(settledPerSecond), samples: history(owner, 'settled'), href: topicHref(topicOf(subscription)) },
    { label: 'Removed', value: number(removed), note: causes.join(', ') || 'Gone before they were settled' },
  ]);
}

/** @param {TabContext} context @returns {Tab} */
function statusTab(context) {
  const sections = [tenantsSection(context), stuckKeysSection(context), workersSection(context)];
  return subscription => [
    findingList(subscriptionFindings(subscription)),
    subscription.status && figures(subscription, subscription.status),
    sections.map(view => view(subscription)),
  ];
}

/** @param {TabContext} context @returns {Tab} */
function yamlTab({ ref, signal }) {
  return manifestsTab(signal, async () => [
    { ...ref, kind: 'subscription' },
    ...(await listGroupsOf(ref, signal)).map(group => ({ ...group, kind: 'group' })),
  ]);
}
