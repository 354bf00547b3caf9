/** @import { Ref, Topic, TopicStatus } from '../../api/types.js' */
/** @import { Route } from '../../routes.js' */
/** @import { Child } from '../../view/dom.js' */
import { listSchemas } from '../../api/topics.js';
import { topicHref } from '../../routes.js';
import { history } from '../../state/history.js';
import { topicOwner, watchTopic } from '../../state/watch.js';
import { topicFindings } from '../../trouble.js';
import { figureRow } from '../../view/charts.js';
import { h } from '../../view/dom.js';
import { bytes, counted, number, rate } from '../../view/format.js';
import { actionButton } from '../../view/forms.js';
import { findingList, heading, tabs } from '../../view/layout.js';
import { manifestsTab } from '../../view/manifests.js';
import { empty, loaded } from '../../view/states.js';
import { delayedTab } from './delayed.js';
import { messagesTab } from './messages.js';
import { partitionsTab } from './partitions.js';
import { openPublish } from './publish.js';
import { schemasTab } from './schemas.js';
import { subscribersTab } from './subscribers.js';

/** @typedef {{ref: Ref, route: Route, signal: AbortSignal, changed: () => void}} TabContext */
/** @typedef {{view: (topic: Topic) => Child, published?: () => void}} Tab */

/** @type {{path: string, label: string, open: (context: TabContext) => Tab}[]} */
const TABS = [
  { path: '', label: 'Messages', open: messagesTab },
  { path: 'delayed', label: 'Delayed', open: delayedTab },
  { path: 'subscribers', label: 'Subscribers', open: subscribersTab },
  { path: 'partitions', label: 'Partitions and tiers', open: partitionsTab },
  { path: 'schemas', label: 'Schemas', open: schemasTab },
  { path: 'yaml', label: 'YAML', open: yamlTab },
];

/** @param {Ref} ref @param {Route} route @param {AbortSignal} signal @returns {import('../open.js').Screen | undefined} */
export function topicScreen(ref, route, signal) {
  const chosen = TABS.find(({ path }) => path === (route.rest[0] ?? ''));
  if (!chosen) return undefined;
  const live = watchTopic(signal, ref);
  const changed = () => void live.refresh();
  const tab = chosen.open({ ref, route, signal, changed });

  /** @param {Topic} topic */
  function view(topic) {
    const { status } = topic;
    const kicker = `Topic in ${topic.namespace}`;
    if (topic.state === 'retained') {
      return [heading(kicker, topic.name), empty('It is deleted, and its data is retained', 'Apply its manifest again to resume it.')];
    }
    /** @type {Record<string, number | undefined>} */
    const counts = { delayed: status?.delayed, subscribers: status?.subscribers?.length };
    return [
      heading(kicker, topic.name,
        [topic.type, status && ` of ${counted(status.partitions.length, 'partition')}`, ', keyed by ', h('code', topic.keyAttribute)],
        actionButton('Publish a test event', () => openPublish(topic, () => {
          changed();
          tab.published?.();
        }))),
      findingList(topicFindings(topic)),
      status && figures(topic, status),
      tabs(TABS.map(entry => ({ label: entry.label, href: topicHref(ref, entry.path), current: entry === chosen, count: counts[entry.path] }))),
      h('div.tab', { key: route.path }, tab.view(topic)),
    ];
  }

  return { title: `Topic ${ref.name}`, live, view: () => loaded(live, view) };
}

/** @param {Topic} topic @param {TopicStatus} status */
function figures(topic, { publishedPerSecond = 0, messages, bytes: size, delayed = 0, unmatched = 0, unmatchedDropped = 0 }) {
  const owner = topicOwner(topic);
  return figureRow([
    { label: 'Published', value: rate(publishedPerSecond), samples: history(owner, 'published'), href: topicHref(topic, '', { follow: 1 }) },
    { label: 'Stored', value: number(messages), note: bytes(size), href: topicHref(topic) },
    { label: 'Delayed', value: number(delayed), note: 'Wait for their time', href: topicHref(topic, 'delayed') },
    topic.type === 'Queue' && {
      label: 'Unmatched',
      value: number(unmatched),
      level: unmatched > 0 && 'warn',
      note: unmatchedDropped ? `${number(unmatchedDropped)} more were given up` : 'Pass no filter',
      href: topicHref(topic, '', { order: 'oldest' }),
    },
  ]);
}

/** @param {TabContext} context @returns {Tab} */
function yamlTab({ ref, signal }) {
  return {
    view: manifestsTab(signal, async () => [
      { ...ref, kind: 'topic' },
      ...(await listSchemas(ref, signal)).map(({ name }) => ({ namespace: ref.namespace, name, kind: 'schema' })),
    ]),
  };
}
