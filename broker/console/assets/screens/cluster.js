/** @import { Broker, Cluster } from '../api/types.js' */
import { watchCluster } from '../state/watch.js';
import { clusterFindings } from '../trouble.js';
import { bar, figureRow } from '../view/charts.js';
import { h } from '../view/dom.js';
import { bytes, counted, number } from '../view/format.js';
import { findingList, heading, section } from '../view/layout.js';
import { empty, loaded } from '../view/states.js';
import { table } from '../view/table.js';
import { badge, muted } from '../view/values.js';

/** @type {Record<string, string>} */
const LEVELS = { up: 'ok', down: 'bad', full: 'bad', stopping: 'warn', draining: 'warn' };
/** Brokers in these states are listed, but have left the cluster. */
const GONE = ['replaced', 'lost'];

/** @param {AbortSignal} signal @returns {import('./open.js').Screen} */
export function clusterScreen(signal) {
  const live = watchCluster(signal);
  return { title: 'Cluster', live, view: () => loaded(live, cluster => view(cluster, live.isStale)) };
}

/** @param {Cluster} cluster @param {boolean} isStale */
function view(cluster, isStale) {
  const { id, nodes, leaderless = 0, moving = 0, format } = cluster;
  if (!id) return [heading('Cluster', 'No cluster yet'), empty('This broker has not joined one', 'Its /readyz and its log say what it waits for.')];

  const members = nodes.filter(({ state }) => !GONE.includes(state));
  const running = members.filter(({ state }) => state !== 'down');
  const releases = [...new Set(members.flatMap(({ release }) => release || []))].sort();
  const summary = `${number(running.length)} of ${counted(members.length, 'broker')} ${running.length === 1 ? 'is' : 'are'} running`;
  return [
    heading(`Cluster ${id}`, isStale ? 'The present state is unknown' : summary),
    findingList(clusterFindings(cluster)),
    figureRow([
      { label: 'Without a leader', value: number(leaderless), level: leaderless > 0 && 'bad', note: 'Partitions that serve nobody' },
      { label: 'Moving', value: number(moving), note: 'Partitions that change brokers' },
      { label: 'Release', value: releases.join(', ') || '–', note: releases.length > 1 ? 'An upgrade is under way' : 'On every broker' },
      { label: 'Format', value: String(format || 1), note: 'What the brokers write' },
    ]),
    section('Brokers', brokerTable(nodes)),
  ];
}

/** @param {Broker[]} brokers */
function brokerTable(brokers) {
  const allLeaders = brokers.reduce((sum, { leaders = 0 }) => sum + leaders, 0);
  return table('Brokers', brokers, ({ id }) => id, [
    { title: 'Broker', kind: 'lead', cell: ({ id, address }) => h('span', { title: id }, address) },
    { title: 'State', cell: ({ state }) => badge(LEVELS[state] ?? 'idle', state) },
    { title: 'Pool', cell: ({ pool }) => pool },
    { title: 'Zone and host', cell: ({ zone, host }) => [zone, host].filter(Boolean).join(' · ') || muted('–') },
    { title: 'Catalog', cell: ({ catalog }) => catalog || muted('–') },
    { title: 'Replicas', kind: 'number', cell: ({ replicas = 0 }) => number(replicas) },
    { title: 'Leaders', kind: 'number', cell: ({ leaders = 0 }) => number(leaders) },
    { title: 'Share of the leaders', kind: 'chart', cell: ({ leaders = 0 }) => bar(leaders, allLeaders) },
    { title: 'Room on disk', kind: 'number', cell: ({ spareBytes }) => (spareBytes === undefined ? muted('unknown') : bytes(spareBytes)) },
    { title: 'Release', cell: ({ release }) => release || muted('unknown') },
  ]);
}
