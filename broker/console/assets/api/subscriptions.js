/** @import { Failure, FailureKind, FailureSummary, Group, Page, Params, Ref } from './types.js' */
/** @import { SeekPreview, SeekTarget, Subscription, Tenant, Why } from './types.js' */
import { get, getText, post } from './http.js';
import { parseMessages } from './json-text.js';
import { getOne, list, pathOf } from './resources.js';

/** @param {Ref} subscription @param {string} route */
const path = (subscription, route) => `${pathOf('subscriptions', subscription)}/${route}`;

/** @param {string} scope @param {AbortSignal} signal @returns {Promise<Subscription[]>} */
export const listSubscriptions = (scope, signal) => list('subscriptions', scope, signal);

/** @param {Ref} subscription @param {AbortSignal} signal @returns {Promise<Subscription>} */
export const getSubscription = (subscription, signal) => getOne('subscriptions', subscription, signal);

/** @param {string} scope @param {AbortSignal} signal @returns {Promise<Group[]>} */
export const listGroups = (scope, signal) => list('groups', scope, signal);

/** @param {Ref} subscription @param {AbortSignal} signal */
export const listGroupsOf = async (subscription, signal) =>
  (await listGroups(subscription.namespace, signal)).filter(group => group.subscription === subscription.name);

/** @param {Ref} subscription @param {Params} params @param {AbortSignal} signal @returns {Promise<Page<Tenant>>} */
export async function listTenants(subscription, params, signal) {
  const page = await get(path(subscription, 'tenants'), params, signal);
  return { items: page.tenants, cursor: page.cursor ?? undefined };
}

/** @param {Ref} subscription @param {'pause' | 'resume' | 'skip'} action @param {string} tenant @returns {Promise<number>} */
export const actOnTenant = async (subscription, action, tenant) => (await post(path(subscription, `tenants/${action}`), { tenant })).count;

/** @param {Ref} subscription @param {SeekTarget} target @returns {Promise<SeekPreview>} */
export const previewSeek = (subscription, target) => post(path(subscription, 'seek/preview'), target);

/** @param {Ref} subscription @param {SeekTarget} target */
export const seek = (subscription, target) => post(path(subscription, 'seek'), target);

/** @param {Ref} subscription @param {FailureKind} kind @param {Params} params @param {AbortSignal} signal @returns {Promise<Page<Failure>>} */
export async function listFailures(subscription, kind, params, signal) {
  const page = parseMessages(await getText(path(subscription, kind), params, signal));
  return { items: page.messages, cursor: page.cursor ?? undefined };
}

/** @param {Ref} subscription @param {FailureKind} kind @param {Params} params @param {AbortSignal} signal @returns {Promise<FailureSummary>} */
export const summarizeFailures = (subscription, kind, params, signal) => get(path(subscription, `${kind}/summary`), params, signal);

/** @param {Ref} subscription @param {string} route @param {{ids: string[]} | Params} selection @returns {Promise<number>} */
export const actOnFailures = async (subscription, route, selection) => (await post(path(subscription, route), selection)).count;

/** Asks until the search has ended. @param {Ref} subscription @param {Params} message @param {AbortSignal} signal */
export async function why(subscription, message, signal) {
  /** @type {Why | undefined} */
  let answer;
  do {
    answer = /** @type {Why} */ (await get(path(subscription, 'why'), { ...message, cursor: answer?.cursor }, signal));
  } while (answer.state === 'Unknown' && answer.cursor);
  return answer;
}
