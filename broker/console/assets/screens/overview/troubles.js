// The top of the overview: what needs attention.
/** @import { Cluster, Subscription, Topic } from '../../api/types.js' */
import { subscriptionHref, topicHref } from '../../routes.js';
import { nameOf, scopedHref } from '../../state/session.js';
import { clusterFindings, rank, subscriptionFindings, topicFindings } from '../../trouble.js';
import { h } from '../../view/dom.js';
import { counted } from '../../view/format.js';
import { findingList } from '../../view/layout.js';
import { link } from '../../view/values.js';

/** @typedef {{kind: string, name: string, href: string, findings: import('../../trouble.js').Finding[]}} Trouble */

/** The worst first. @param {Subscription[]} subscriptions @param {Topic[]} topics @param {Cluster} [cluster] @returns {Trouble[]} */
export const troubles = (subscriptions, topics, cluster) => [
  { kind: 'cluster', name: 'Brokers', href: scopedHref('cluster'), findings: cluster ? clusterFindings(cluster) : [] },
  ...subscriptions.map(row => ({ kind: 'subscription', name: nameOf(row), href: subscriptionHref(row), findings: subscriptionFindings(row) })),
  ...topics.map(row => ({ kind: 'topic', name: nameOf(row), href: topicHref(row), findings: topicFindings(row) })),
].filter(({ findings }) => findings.length).sort((a, b) => rank(b.findings) - rank(a.findings));

/** @param {Trouble[]} found */
export function verdict(found) {
  const parts = ['cluster', 'subscription', 'topic'].flatMap(kind => {
    const count = found.filter(trouble => trouble.kind === kind).length;
    return count ? (kind === 'cluster' ? 'The cluster' : counted(count, kind)) : [];
  });
  return found.length ? `${new Intl.ListFormat('en-GB').format(parts)} need${found.length === 1 ? 's' : ''} attention` : 'Nothing needs attention';
}

/** @param {Trouble[]} found */
export const troubleList = found => h('ul.troubles', found.map(({ kind, name, href, findings }) =>
  h('li', { key: href, class: findings[0]?.level }, h('div.who', link(href, name), ' ', h('span.muted', kind)), findingList(findings))));
