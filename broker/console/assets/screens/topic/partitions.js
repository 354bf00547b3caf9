/** @import { Topic, TopicStatus } from '../../api/types.js' */
/** @import { Tab } from './screen.js' */
import { topicHref } from '../../routes.js';
import { number } from '../../view/format.js';
import { section } from '../../view/layout.js';
import { Slicer } from '../../view/pages.js';
import { empty } from '../../view/states.js';
import { table } from '../../view/table.js';
import { badge, link, literal, muted } from '../../view/values.js';

/** @returns {Tab} */
export function partitionsTab() {
  const slicer = new Slicer(50);
  return {
    view: topic => (topic.status
      ? [
        topic.status.tiers.length > 0 && section('Tiers', tierTable(topic.status.tiers)),
        section('Partitions', slicer.view(topic.status.partitions, partitions => partitionTable(topic, partitions))),
      ]
      : empty('The partitions are unknown', 'The topic gave no status. The cluster screen shows whether a broker is down.')),
  };
}

/** @param {TopicStatus['tiers']} tiers */
const tierTable = tiers => table('Tiers', tiers, ({ name }) => name, [
  { title: 'Tier', kind: 'lead', cell: ({ name }) => name },
  { title: 'Pool', cell: ({ pool }) => pool ?? muted("the topic's") },
  { title: 'Tenants', kind: 'number', cell: ({ tenants }) => number(tenants) },
  { title: 'Weight', kind: 'number', cell: ({ weight }) => number(weight) },
  { title: 'Partitions', kind: 'number', cell: ({ partitions }) => number(partitions) },
]);

/** @param {Topic} topic @param {TopicStatus['partitions']} partitions */
const partitionTable = (topic, partitions) => table('Partitions', partitions, ({ id }) => id, [
  { title: 'Partition', kind: 'lead', cell: ({ id }) => id },
  { title: 'State', cell: ({ sealed, leader }) => (leader ? (sealed ? badge('idle', 'Sealed') : badge('ok', 'Open')) : badge('bad', 'No leader')) },
  { title: 'Tier', cell: ({ tier }) => tier ?? muted('shared') },
  { title: 'Tenant', cell: ({ tenant }) => (tenant ? link(topicHref(topic, '', { tenant }), literal(tenant)) : muted('–')) },
  { title: 'Leader', cell: ({ leader }) => leader || muted('–') },
  { title: 'Replicas in sync', cell: ({ replicas }) => replicas.join(', ') },
]);
