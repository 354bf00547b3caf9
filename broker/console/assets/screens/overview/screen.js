/** @import { Route } from '../../routes.js' */
/** @import { Topology } from '../../state/watch.js' */
import { ALL_NAMESPACES } from '../../api/resources.js';
import { amended, backlogHref, href, qualified, topicHref, topicOf } from '../../routes.js';
import { history as samplesOf } from '../../state/history.js';
import { scopeInWords, session } from '../../state/session.js';
import { scopeOwner, totals, watchCluster, watchTopology } from '../../state/watch.js';
import { troubledFirst } from '../../trouble.js';
import { figureRow } from '../../view/charts.js';
import { h } from '../../view/dom.js';
import { counted, duration, number, rate } from '../../view/format.js';
import { inputValue } from '../../view/forms.js';
import { heading, panel, section } from '../../view/layout.js';
import { Slicer } from '../../view/pages.js';
import { empty, loaded } from '../../view/states.js';
import { subscriptionTable } from '../../view/subscription-table.js';
import { topicTable } from '../../view/topic-table.js';
import { link } from '../../view/values.js';
import { flowMap } from './map.js';
import { troubleList, troubles, verdict } from './troubles.js';

/** @param {Route} route @param {AbortSignal} signal @returns {import('../open.js').Screen} */
export function overviewScreen(route, signal) {
  const live = watchTopology(signal, session.scope);
  // It may be forbidden, and then adds nothing.
  const cluster = watchCluster(signal);
  const slicers = { troubles: new Slicer(5), subscriptions: new Slicer(), topics: new Slicer() };
  let filter = route.params.filter ?? '';

  /** @param {Event} event */
  function oninput(event) {
    filter = inputValue(event);
    slicers.subscriptions.reset();
    slicers.topics.reset();
    history.replaceState(null, '', amended(route, { filter: filter || undefined }));
  }

  /** @param {Topology} topology */
  function view(topology) {
    const kicker = session.scope === ALL_NAMESPACES ? 'All namespaces' : `Namespace ${session.scope}`;
    if (!topology.topics.length && !topology.subscriptions.length) return [heading(kicker, 'Nothing here yet'), nothingHere()];

    const all = troubledFirst(topology.subscriptions);
    const found = troubles(all, topology.topics, cluster.value);
    const wanted = filter.trim().toLowerCase();
    const subscriptions = all.filter(row => `${qualified(row)} ${row.topic}`.includes(wanted));
    const theirTopics = new Set(subscriptions.map(row => qualified(topicOf(row))));
    const topics = topology.topics.filter(row => qualified(row).includes(wanted) || theirTopics.has(qualified(row)));
    const sizes = [counted(topology.topics.length, 'topic'), counted(all.length, 'subscription'), counted(topology.groups.length, 'group')];
    return [
      heading([kicker, ...sizes].join(' · '), live.isStale ? 'The present state is unknown' : verdict(found)),
      found.length > 0 && h('section', { 'aria-label': 'Needs attention' }, slicers.troubles.view(found, troubleList)),
      figures(topology),
      [...all, ...topology.topics].some(({ problem }) => problem) && h('p.hint', 'These totals leave out what is unavailable.'),
      section('Subscriptions',
        subscriptions.length
          ? slicers.subscriptions.view(subscriptions, subscriptionTable)
          : empty('No subscription', wanted ? 'None has this in its name or its topic.' : 'Nothing consumes these topics. Apply a Subscription.'),
        h('input', { type: 'search', placeholder: 'Filter by name', 'aria-label': 'Filter by name', value: filter, oninput })),
      topics.length > 0 && section('Topics', slicers.topics.view(topics, topicTable)),
      topics.length + subscriptions.length > 0 && section('Flow', panel(flowMap({ topics, subscriptions, groups: topology.groups }))),
    ];
  }

  return { title: 'Overview', live, view: () => loaded(live, view) };
}

function nothingHere() {
  const others = [...session.namespaces].filter(name => name !== session.scope && name !== session.namespace);
  return empty(`You can see no topic or subscription in ${scopeInWords()}`, [
    'Declare some with ', h('code', 'millrace apply -f FILE'), ' or ', h('code', 'kubectl apply'),
    session.scope !== ALL_NAMESPACES && others.length > 0 && [', or look in ', link(href('', { namespace: ALL_NAMESPACES }), 'all namespaces')], '.',
  ]);
}

/** Each total leads to the resource that has the most of it. @param {Topology} topology */
function figures(topology) {
  const { published, settled, backlog, age } = totals(topology);
  const owner = scopeOwner(session.scope);
  const busiest = largest(topology.topics, ({ status }) => status?.publishedPerSecond);
  const fastest = largest(topology.subscriptions, ({ status }) => status?.settledPerSecond);
  const longest = largest(topology.subscriptions, ({ status }) => status?.backlog);
  const oldest = largest(topology.subscriptions, ({ status }) => status?.oldestAgeSeconds);
  return figureRow([
    { label: 'Published', value: rate(published), samples: samplesOf(owner, 'published'), href: busiest && topicHref(busiest, '', { follow: 1 }) },
    { label: 'Settled', value: rate(settled), samples: samplesOf(owner, 'settled'), href: fastest && topicHref(topicOf(fastest)) },
    { label: 'Backlog', value: number(backlog), samples: samplesOf(owner, 'backlog'), href: longest && backlogHref(longest) },
    { label: 'Oldest message', value: backlog ? duration(age) : '–', samples: samplesOf(owner, 'age'), href: oldest && backlogHref(oldest) },
  ]);
}

/** @template {{state: string}} T @param {T[]} rows @param {(row: T) => number | undefined} measure */
const largest = (rows, measure) =>
  rows.filter(row => row.state !== 'retained' && measure(row)).sort((a, b) => (measure(b) ?? 0) - (measure(a) ?? 0))[0];
