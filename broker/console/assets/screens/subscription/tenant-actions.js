// Each of these names the tenant and asks first, since the rows change their order while one points at them.
/** @import { Ref } from '../../api/types.js' */
import { actOnTenant, listTenants } from '../../api/subscriptions.js';
import { confirmAction } from '../../view/confirm.js';
import { Dialog } from '../../view/dialog.js';
import { h } from '../../view/dom.js';
import { counted } from '../../view/format.js';
import { toast } from '../../view/toast.js';
import { facts, tenantName } from '../../view/values.js';

/** @typedef {(subscription: Ref, tenant: string, after: () => void) => void} TenantAction */

/** @type {TenantAction} */
export const confirmSkip = (subscription, tenant, after) => confirmAction({
  verb: 'Skip',
  done: 'Skipped',
  noun: 'message',
  danger: true,
  body: [
    subject(subscription, tenant),
    h('p', "The tenant's whole backlog is settled without being handled, with whatever arrives until you confirm. Messages that are with a worker may still finish. Other subscriptions still get these messages."),
  ],
  count: async signal => (await listTenants(subscription, { tenant }, signal)).items[0]?.backlog ?? 0,
  act: () => actOnTenant(subscription, 'skip', tenant),
  after,
});

export const confirmPause = pauseOrResume('pause', 'Pause', 'Its messages are kept, and none goes to a worker until it is resumed. Other tenants go on.');
export const confirmResume = pauseOrResume('resume', 'Resume', 'Its backlog goes to the workers again, in turns with the other tenants.');

/** @param {'pause' | 'resume'} action @param {string} label @param {string} effect @returns {TenantAction} */
function pauseOrResume(action, label, effect) {
  return (subscription, tenant, after) => {
    const dialog = new Dialog({
      title: () => `${label} this tenant?`,
      body: () => [subject(subscription, tenant), h('p', effect)],
      button: () => ({ label }),
      async submit() {
        const backlog = await actOnTenant(subscription, action, tenant);
        toast([`${label}d `, tenantName(tenant), `, with ${counted(backlog, 'message')} in its backlog.`]);
        dialog.close();
        after();
      },
    });
  };
}

/** @param {Ref} subscription @param {string} tenant */
const subject = (subscription, tenant) => facts([['Tenant', tenantName(tenant)], ['Subscription', `${subscription.namespace}/${subscription.name}`]]);
