// The picture of the topology: topics, their subscriptions and those subscriptions' groups, as trees from left to right.
/** @import { Group, Ref, Subscription, Topic } from '../../api/types.js' */
/** @import { Topology } from '../../state/watch.js' */
import { qualified, subscriptionHref, topicHref, topicOf } from '../../routes.js';
import { nameOf } from '../../state/session.js';
import { isUnserved, subscriptionFindings, topicFindings } from '../../trouble.js';
import { h } from '../../view/dom.js';
import { counted, number, rate } from '../../view/format.js';

const MOST_SUBSCRIPTIONS = 24;
const MOST_TOPICS = 24;

/** @param {Topology} topology With the subscriptions that matter most first. */
export function flowMap({ topics, subscriptions, groups }) {
  const shown = subscriptions.slice(0, MOST_SUBSCRIPTIONS).sort(byName);
  const subscribed = new Set(subscriptions.map(row => qualified(topicOf(row))));
  const unsubscribed = topics.filter(topic => !subscribed.has(qualified(topic)));
  const roots = [...new Map(shown.map(topicOf).map(ref => [qualified(ref), ref])).values(), ...unsubscribed.slice(0, MOST_TOPICS)].sort(byName);
  const isPartial = subscriptions.length > MOST_SUBSCRIPTIONS || unsubscribed.length > MOST_TOPICS;
  return h('div.map',
    h('div.map-titles', { 'aria-hidden': 'true' }, h('span', 'Topics'), h('span', 'Subscriptions'), h('span', 'Groups')),
    h('ul', roots.map(ref => branch(
      topicNode(ref, topics.find(topic => qualified(topic) === qualified(ref))),
      shown.filter(row => qualified(topicOf(row)) === qualified(ref)).map(row => branch(
        subscriptionNode(row),
        groups.filter(group => group.namespace === row.namespace && group.subscription === row.name).map(group => branch(groupNode(group, row), [])),
      )),
    ))),
    isPartial && h('p.hint', 'This is only a part, with the subscriptions in trouble. Filter by name to see others.'));
}

/** @param {Ref} a @param {Ref} b */
const byName = (a, b) => (qualified(a) < qualified(b) ? -1 : 1);

/** @param {import('../../view/dom.js').View} root @param {import('../../view/dom.js').View[]} branches */
const branch = (root, branches) => h('li', { key: root.props.key }, root, branches.length > 0 && h('ul', branches));

/** @param {string} href @param {string} name @param {string} about @param {string | false} [level] */
const node = (href, name, about, level) => h('a.node', { key: name, href, class: level }, h('strong', name), ' ', h('span', about));

/** @param {Ref} ref @param {Topic} [topic] Absent if it is in another namespace. */
const topicNode = (ref, topic) => node(topicHref(ref), nameOf(ref),
  topic ? `${topic.type} · ${rate(topic.status?.publishedPerSecond ?? 0)}` : 'in another namespace', topic && topicFindings(topic)[0]?.level);

/** @param {Subscription} row */
const subscriptionNode = row => node(subscriptionHref(row), nameOf(row),
  `${row.delivery} · ${row.status ? `${number(row.status.backlog)} in backlog` : 'no status'}`, subscriptionFindings(row)[0]?.level);

/** @param {Group} group @param {Subscription} subscription */
const groupNode = ({ name, tier, workers }, subscription) => node(subscriptionHref(subscription), name,
  [tier && `Tier ${tier}`, workers && `${counted(workers.inFlight, 'message')} in flight`].filter(Boolean).join(' · '),
  workers && subscription.state === 'active' && isUnserved(workers) && 'bad');
