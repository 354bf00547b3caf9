/** @import { Route } from '../routes.js' */
/** @import { Remote } from '../state/remote.js' */
import { ALL_NAMESPACES } from '../api/resources.js';
import { listTopics } from '../api/topics.js';
import { listSubscriptions } from '../api/subscriptions.js';
import { amended, go, href, parseRoute } from '../routes.js';
import { redraw } from '../state/redraw.js';
import { noteNamespaces, scopedHref, session } from '../state/session.js';
import { h } from './dom.js';
import { formValues, inputValue } from './forms.js';
import { showShortcuts } from './shortcuts.js';
import { otherTheme, switchTheme } from './theme.js';

const STALE_MS = 20_000;
const SECTIONS = [['', 'Overview'], ['dead-letters', 'Dead letters'], ['cluster', 'Cluster']];

/** @param {Route} route @param {Remote<unknown>} [live] */
export const header = (route, live) => h('header',
  h('a.brand', { href: scopedHref(''), title: `Release ${session.release}` }, h('img', { src: 'assets/icon.svg', alt: '', width: 28, height: 28 }), 'Millrace'),
  namespacePicker(route),
  h('nav', { 'aria-label': 'Screens' },
    SECTIONS.map(([section = '', label]) => h('a', { href: scopedHref(section), 'aria-current': route.section === section && 'page' }, label))),
  h('form', { role: 'search', 'aria-label': 'Everything', onsubmit: search },
    h('input', {
      id: 'search', name: 'q', type: 'search', autocomplete: 'off', spellcheck: 'false', value: route.params.q,
      placeholder: 'Find a name, message id or key', 'aria-label': 'Find a name, message id or key',
    }),
    h('kbd', { 'aria-hidden': 'true' }, '/')),
  h('div.header-end',
    session.readOnly && h('span.read-only', { title: 'Started with --read-only' }, 'Read-only'),
    live && freshness(live),
    h('button', { 'aria-label': `Switch to the ${otherTheme()} theme`, onclick: switchTheme },
      h('svg', { viewBox: '0 0 16 16', 'aria-hidden': 'true' },
        h('circle', { cx: 8, cy: 8, r: 6.5, fill: 'none', stroke: 'currentColor', 'stroke-width': 1.4 }),
        h('path', { d: 'M8 1.5a6.5 6.5 0 0 1 0 13Z', fill: 'currentColor' }))),
    h('button', { 'aria-label': 'Keyboard shortcuts', onclick: showShortcuts }, '?')));

/** @param {Event} event */
function search(event) {
  const q = formValues(event).q?.trim();
  if (q) go(scopedHref('search', { q }));
}

/** @param {Route} route */
function namespacePicker(route) {
  /** @param {Event} event */
  function onchange(event) {
    const namespace = inputValue(event);
    // The overview keeps its filter in the URL without navigating, so `route` may be out of date.
    go(route.ref ? href('', { namespace }) : amended(parseRoute(location.hash), { namespace }));
  }
  return h('select', { 'aria-label': 'Namespace', value: session.scope, onchange, onfocus: discoverNamespaces, mounted: discoverNamespaces },
    h('option', { key: ALL_NAMESPACES, value: ALL_NAMESPACES }, 'All namespaces'),
    [...session.namespaces].sort().map(name => h('option', { key: name, value: name }, name)));
}

let isDiscovering = false;

/** A failure only leaves the list shorter. The screen itself reports what is wrong. */
async function discoverNamespaces() {
  if (isDiscovering) return;
  isDiscovering = true;
  for (const list of [listTopics, listSubscriptions]) {
    noteNamespaces(await list(ALL_NAMESPACES, new AbortController().signal).catch(() => []));
    redraw();
  }
  isDiscovering = false;
}

/** @param {Remote<unknown>} live */
function freshness({ isStale, loadedAt }) {
  if (isStale) return h('span.freshness.bad', 'Not live');
  // A screen may begin with what it showed on the last visit.
  return Date.now() - loadedAt > STALE_MS ? h('span.freshness', 'Loading') : h('span.freshness.ok', 'Live');
}
