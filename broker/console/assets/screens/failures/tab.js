// A subscription's dead letters or failing messages: in groups, and one by one.
/** @import { Failure, FailureGroup, FailureKind, FailureSummary, Subscription } from '../../api/types.js' */
/** @import { Tab, TabContext } from '../subscription/screen.js' */
import { listFailures, summarizeFailures } from '../../api/subscriptions.js';
import { amended, failureHref } from '../../routes.js';
import { Pager } from '../../state/pager.js';
import { Remote } from '../../state/remote.js';
import { bar } from '../../view/charts.js';
import { h } from '../../view/dom.js';
import { counted, number } from '../../view/format.js';
import { filterForm } from '../../view/forms.js';
import { section } from '../../view/layout.js';
import { ownerColumns } from '../../view/message-table.js';
import { Slicer, paged } from '../../view/pages.js';
import { empty, loaded } from '../../view/states.js';
import { table } from '../../view/table.js';
import { ago, link, literal, reasonText, tenantName } from '../../view/values.js';
import { NOUNS, failureButtons } from './actions.js';

const FIELDS = [
  { name: 'reasonContains', label: 'Reason contains' }, { name: 'tenant', label: 'Tenant' }, { name: 'key', label: 'Key' }, { name: 'id', label: 'Id' },
];
/** The server sends this many groups at most. */
const MOST_GROUPS = 100;

/** @param {TabContext} context @param {FailureKind} kind @returns {Tab} */
export function failuresTab({ ref, route, signal: lifetime, changed }, kind) {
  const { tenant, key, reason, reasonContains, id } = route.params;
  const narrowing = { tenant, key, reason, reasonContains };
  const isNarrowed = [id, ...Object.values(narrowing)].some(value => value !== undefined);
  const pager = new Pager(lifetime, (page, signal) => listFailures(ref, kind, { ...narrowing, id, ...page }, signal));
  // A summary scans every failure, so it is not polled. Neither it nor an action on a group can be narrowed by id.
  const summary = id === undefined ? new Remote(lifetime, signal => summarizeFailures(ref, kind, narrowing, signal)) : undefined;
  const slicers = { reason: new Slicer(5), tenant: new Slicer(5) };
  /** @type {Set<string>} */
  const selected = new Set();
  const target = { subscription: ref, kind, after: refresh };

  function refresh() {
    changed();
    void pager.refresh();
    void summary?.refresh();
  }

  /** @param {FailureSummary} all @param {'reason' | 'tenant'} by */
  function groups(all, by) {
    const [rows, name] = by === 'reason' ? [all.reasons, reasonText] : [all.tenants, tenantName];
    /** @param {FailureGroup} group */
    const narrowed = ({ value }) => amended(route, { [by]: value });
    return section(`By ${by}`, slicers[by].view(rows, shown => table(`By ${by}`, shown, ({ value }) => value, [
      { title: by === 'reason' ? 'Reason' : 'Tenant', kind: 'wide', cell: group => link(narrowed(group), name(group.value)) },
      { title: 'Count', kind: 'number', cell: group => h('a.count', { href: narrowed(group) }, number(group.count)) },
      { title: 'Share', kind: 'chart', cell: ({ count }) => bar(count, all.count) },
      { title: 'First', kind: 'number', cell: ({ firstFailedAt }) => ago(firstFailedAt) },
      { title: 'Last', kind: 'number', cell: ({ lastFailedAt }) => ago(lastFailedAt) },
      { title: 'Actions', kind: 'actions', cell: ({ value }) => h('div.buttons', failureButtons(target, { ...narrowing, [by]: value })) },
    ])), rows.length >= MOST_GROUPS && h('span.muted', `The ${MOST_GROUPS} largest groups`));
  }

  /** @param {Subscription} subscription @param {Failure[]} rows */
  function list(subscription, rows) {
    const ids = rows.map(row => row.id).filter(failureId => selected.has(failureId));
    /** @param {Failure[]} some */
    const checkbox = (some, label = '') => {
      const checked = some.every(row => selected.has(row.id));
      const onchange = () => some.forEach(row => (checked ? selected.delete(row.id) : selected.add(row.id)));
      return h('input', { type: 'checkbox', 'aria-label': label || undefined, checked, onchange });
    };
    return section('Messages', table('Messages', rows, row => row.id, [
      { title: 'Select', kind: 'select', cell: row => checkbox([row], `Select ${row.event.id}`) },
      { title: 'Id', kind: 'lead', cell: row => link(failureHref(ref, row.id, row.event.id), literal(row.event.id)) },
      { title: 'Failed', cell: row => ago(row.failedAt) },
      ...ownerColumns(subscription),
      { title: 'Reason', kind: 'wide', cell: row => reasonText(row.reason) },
      { title: 'Attempts', kind: 'number', cell: row => number(row.attempts) },
    ]), h('div.buttons', h('label.check', checkbox(rows), 'Select this page'), failureButtons(target, { ids }, ids.length ? `${ids.length} selected` : 'selected')));
  }

  return subscription => [
    filterForm(route, FIELDS, h('button', { type: 'button', onclick: refresh }, 'Refresh')),
    h('div', summary && loaded(summary, all => all.count > 0 && [
      h('div.toolbar.total',
        h('p', h('strong', counted(all.count, NOUNS[kind])), isNarrowed ? ' in this search' : ' in all', h('span.muted', ', counted ', ago(new Date(summary.loadedAt).toISOString()))),
        h('div.buttons', failureButtons(target, narrowing, isNarrowed ? 'these' : 'all'))),
      groups(all, 'reason'),
      groups(all, 'tenant'),
    ])),
    paged(pager, rows => list(subscription, rows), empty(`No ${NOUNS[kind]}s`, isNarrowed
      ? 'None matches this search. Clear it to see the others.'
      : kind === 'failing' ? 'A message is listed here between a failed attempt and the next.' : 'This subscription has given up on no message.')),
  ];
}
