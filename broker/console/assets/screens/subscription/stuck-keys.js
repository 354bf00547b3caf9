/** @import { Tab, TabContext } from './screen.js' */
import { listFailures } from '../../api/subscriptions.js';
import { failureHref, subscriptionHref } from '../../routes.js';
import { POLL_MS } from '../../state/poll.js';
import { Remote } from '../../state/remote.js';
import { counted, number } from '../../view/format.js';
import { section } from '../../view/layout.js';
import { empty, loaded } from '../../view/states.js';
import { table } from '../../view/table.js';
import { ago, link, literal, muted, reasonText, tenantName, tenantOf } from '../../view/values.js';

const SHOWN = 10;

/** @param {TabContext} context @returns {Tab} */
export function stuckKeysSection({ ref, signal }) {
  const failing = new Remote(signal, async () => (await listFailures(ref, 'failing', { limit: SHOWN }, signal)).items, { everyMs: POLL_MS });
  return subscription => {
    const count = subscription.status?.failing ?? 0;
    return section(subscription.delivery === 'Competing' ? 'Failing messages' : 'Stuck keys',
      loaded(failing, rows => (rows.length
        ? table('Stuck keys', rows, ({ id }) => id, [
          {
            title: 'Key',
            cell({ event }) {
              const key = event[subscription.keyAttribute];
              return key ? link(subscriptionHref(ref, 'backlog', { tenant: tenantOf(subscription, event), key }), literal(key)) : muted('–');
            },
          },
          { title: 'Tenant', cell: ({ event }) => tenantName(tenantOf(subscription, event)) },
          { title: 'Message', cell: ({ id, event }) => link(failureHref(ref, id, event.id), literal(event.id)) },
          { title: 'Reason', kind: 'wide', cell: ({ reason }) => reasonText(reason) },
          { title: 'Attempts', kind: 'number', cell: ({ attempts }) => number(attempts) },
          { title: 'Failed', cell: ({ failedAt }) => ago(failedAt) },
        ])
        : empty('Nothing is failing'))),
      count > 0 && link(subscriptionHref(ref, 'failing'), `Group or give up ${counted(count, 'failing message')}`));
  };
}
