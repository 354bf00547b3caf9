/** @import { Delayed, Topic } from '../../api/types.js' */
/** @import { Tab, TabContext } from './screen.js' */
import { cancelDelayed, listDelayed } from '../../api/topics.js';
import { delayedHref, qualified } from '../../routes.js';
import { Pager } from '../../state/pager.js';
import { confirmAction } from '../../view/confirm.js';
import { h } from '../../view/dom.js';
import { actionButton, filterForm } from '../../view/forms.js';
import { dataColumn, ownerColumns, typeColumn } from '../../view/message-table.js';
import { paged } from '../../view/pages.js';
import { empty } from '../../view/states.js';
import { table } from '../../view/table.js';
import { ago, facts, link, literal, moment, tenantName, tenantOf } from '../../view/values.js';

/** @param {TabContext} context @returns {Tab} */
export function delayedTab({ ref, route, signal: lifetime, changed }) {
  const { key, tenant } = route.params;
  const pager = new Pager(lifetime, (page, signal) => listDelayed(ref, { key, tenant, ...page }, signal));
  const after = () => {
    changed();
    void pager.refresh();
  };
  return {
    published: () => void pager.refresh(),
    view: topic => [
      filterForm(route, [{ name: 'key', label: 'Key' }, { name: 'tenant', label: 'Tenant' }]),
      paged(pager, messages => table('Delayed messages', messages, ({ event }) => delayedHref(topic, event), [
        { title: 'Id', kind: 'lead', cell: ({ event }) => link(delayedHref(topic, event), literal(event.id)) },
        { title: 'Due', cell: ({ deliverAt }) => ago(deliverAt) },
        typeColumn,
        ...ownerColumns(topic),
        dataColumn,
        { title: 'Actions', kind: 'actions', cell: message => actionButton('Cancel…', () => confirmCancel(topic, message, after)) },
      ]), empty('No delayed message', 'One that is published with a delay waits here until it is due.')),
    ],
  };
}

/** @param {Topic} topic @param {Delayed} message @param {() => void} after */
function confirmCancel(topic, { event, deliverAt }, after) {
  const tenant = tenantOf(topic, event);
  confirmAction({
    verb: 'Delete',
    done: 'Cancelled',
    noun: 'delayed message',
    danger: true,
    body: [
      facts([['Topic', qualified(topic)], ['Id', literal(event.id)], ['Tenant', tenantName(tenant)], ['Due', moment(deliverAt)]]),
      h('p', 'Every delayed message of this tenant with this id is deleted and never delivered, whatever its key or due time. This cannot be undone.'),
    ],
    // A cancel goes by id, which several messages may share.
    async count(signal) {
      let count = 0;
      let cursor;
      do {
        /** @type {import('../../api/types.js').Page<Delayed>} */
        const page = await listDelayed(topic, { id: event.id, tenant, cursor }, signal);
        count += page.items.length;
        cursor = page.cursor;
      } while (cursor !== undefined);
      return count;
    },
    act: () => cancelDelayed(topic, event.id, tenant),
    after,
  });
}
