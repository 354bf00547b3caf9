// What topics, subscriptions and groups have in common.
/** @import { Ref } from './types.js' */
import { Problem, get, getText } from './http.js';

/** A scope is a namespace's name, or this. */
export const ALL_NAMESPACES = '*';

/** @param {string} kind @param {Ref} ref */
export const pathOf = (kind, ref) => `${namespacePath(ref.namespace)}/${kind}/${encodeURIComponent(ref.name)}`;

/** @param {string} kind @param {string} scope @param {AbortSignal} signal */
export async function list(kind, scope, signal) {
  const answer = scope === ALL_NAMESPACES
    ? await get(`v1/${kind}`, { allNamespaces: true }, signal)
    : await get(`${namespacePath(scope)}/${kind}`, {}, signal);
  return answer[kind].map(withStatus);
}

/** @param {string} kind @param {Ref} ref @param {AbortSignal} signal @returns {Promise<any>} */
export async function getOne(kind, ref, signal) {
  const [found] = (await get(`${namespacePath(ref.namespace)}/${kind}`, { name: ref.name }, signal))[kind];
  if (found) return withStatus(found);
  // A list leaves out both what is missing and what is forbidden. The resource's own route tells which.
  await get(pathOf(kind, ref), {}, signal);
  throw new Problem(404, `${ref.namespace}/${ref.name} is not among the ${kind}.`);
}

/** @param {string} kind @param {Ref} ref @param {AbortSignal} signal */
export const getManifest = (kind, { namespace, name }, signal) => getText('manifest', { kind, namespace, name }, signal);

/** A list has the fields of a status beside the others. Under `status`, one test tells whether they are there. @param {object} entry */
const withStatus = entry => ({ ...entry, status: 'backlog' in entry || 'messages' in entry ? entry : undefined });

/** @param {string} namespace */
const namespacePath = namespace => `v1/namespaces/${encodeURIComponent(namespace)}`;
