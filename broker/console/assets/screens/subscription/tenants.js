/** @import { Subscription, Tenant } from '../../api/types.js' */
/** @import { Tab, TabContext } from './screen.js' */
import { listTenants } from '../../api/subscriptions.js';
import { amended, backlogHref, go, subscriptionHref } from '../../routes.js';
import { Pager } from '../../state/pager.js';
import { POLL_MS } from '../../state/poll.js';
import { bar } from '../../view/charts.js';
import { h } from '../../view/dom.js';
import { duration } from '../../view/format.js';
import { actionButton, formValues } from '../../view/forms.js';
import { section } from '../../view/layout.js';
import { paged } from '../../view/pages.js';
import { empty } from '../../view/states.js';
import { table } from '../../view/table.js';
import { badge, countLink, link, muted, tenantName } from '../../view/values.js';
import { confirmPause, confirmResume, confirmSkip } from './tenant-actions.js';

const MOST_PAUSED_NAMED = 20;

/** @param {TabContext} context @returns {Tab} */
export function tenantsSection({ ref, route, signal: lifetime, changed }) {
  const { tenant } = route.params;
  const pager = new Pager(lifetime, async (page, signal) => {
    const found = await listTenants(ref, { tenant, ...page }, signal);
    // A tenant without messages can be paused too, before they arrive.
    return tenant === undefined || found.items.length ? found : { items: [idle(tenant)] };
  }, { size: 15, everyMs: POLL_MS });
  const after = () => {
    changed();
    void pager.refresh();
  };
  const finder = h('form.buttons', { role: 'search', onsubmit: (/** @type {Event} */ event) => go(amended(route, { tenant: formValues(event).tenant || undefined })) },
    tenant !== undefined && link(amended(route, { tenant: undefined }), 'All tenants'),
    h('input', { type: 'search', name: 'tenant', value: tenant, placeholder: 'Find a tenant', 'aria-label': 'Find a tenant', autocomplete: 'off' }));

  return subscription => {
    // A paused tenant with a small backlog may be many pages away.
    const paused = (subscription.status?.pausedTenants ?? []).filter(name => !pager.items.some(row => row.tenant === name));
    return section('Tenants', [
      paged(pager, tenants => tenantTable(subscription, tenants, after), empty('No tenant has a backlog', 'Every message has been settled.')),
      paused.length > 0 && !pager.searching && h('p.hint.chips', 'Also paused: ',
        paused.slice(0, MOST_PAUSED_NAMED).map(name => link(amended(route, { tenant: name }), tenantName(name))),
        paused.length > MOST_PAUSED_NAMED && `and ${paused.length - MOST_PAUSED_NAMED} more`),
    ], finder);
  };
}

/** @param {string} tenant @returns {Tenant} */
const idle = tenant => ({ tenant, backlog: 0, inFlight: 0, failing: 0, deadLetters: 0, oldestAgeSeconds: 0, paused: false });

/** @param {Subscription} subscription @param {Tenant[]} tenants @param {() => void} after */
function tenantTable(subscription, tenants, after) {
  const canPause = ['Keyed', 'Competing'].includes(subscription.delivery);
  /** @param {Tenant} row */
  const actions = ({ tenant, paused, backlog }) => h('div.buttons',
    paused
      ? actionButton('Resume…', () => confirmResume(subscription, tenant, after))
      : actionButton('Pause…', () => confirmPause(subscription, tenant, after), canPause ? {} : { disabled: true, title: 'Pausing needs Keyed or Competing delivery.' }),
    actionButton('Skip…', () => confirmSkip(subscription, tenant, after), { disabled: !backlog }));
  return table('Tenants', tenants, ({ tenant }) => tenant, [
    { title: 'Tenant', kind: 'lead', cell: ({ tenant, paused }) => [link(backlogHref(subscription, tenant), tenantName(tenant)), ' ', paused && badge('warn', 'Paused')] },
    tenants.some(({ tier }) => tier) && { title: 'Tier', cell: ({ tier }) => tier ?? muted('–') },
    { title: 'Backlog', kind: 'number', cell: ({ tenant, backlog }) => countLink(backlog, backlogHref(subscription, tenant)) },
    { title: 'Share of the backlog', kind: 'chart', cell: ({ backlog }) => bar(backlog, subscription.status?.backlog || backlog) },
    {
      title: 'Oldest',
      kind: 'number',
      cell: row => (row.backlog ? h('a.count', { href: backlogHref(subscription, row.tenant) }, duration(row.oldestAgeSeconds)) : muted('–')),
    },
    { title: 'In flight', kind: 'number', cell: ({ tenant, inFlight }) => countLink(inFlight, backlogHref(subscription, tenant)) },
    { title: 'Failing', kind: 'number', cell: ({ tenant, failing }) => countLink(failing, subscriptionHref(subscription, 'failing', { tenant }), 'bad') },
    {
      title: 'Dead letters',
      kind: 'number',
      cell: ({ tenant, deadLetters }) => countLink(deadLetters, subscriptionHref(subscription, 'dead-letters', { tenant }), 'warn'),
    },
    { title: 'Actions', kind: 'actions', cell: actions },
  ]);
}
