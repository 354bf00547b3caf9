// What lasts from one screen to the next: the server's settings, and the namespace that is being looked at.
/** @import { Ref, Session } from '../api/types.js' */
import { get } from '../api/http.js';
import { ALL_NAMESPACES } from '../api/resources.js';
import { href, qualified } from '../routes.js';

/** @type {Session & {scope: string, namespaces: Set<string>}} */
export const session = { namespace: '', readOnly: true, release: '', scope: '', namespaces: new Set() };

/** @param {AbortSignal} signal */
export async function loadSession(signal) {
  Object.assign(session, await get('session', {}, signal));
  session.namespaces.add(session.namespace);
}

/** @param {import('../routes.js').Route} route */
export function noteRoute({ ref, params }) {
  if (!ref) session.scope = params.namespace || session.namespace;
  else if (session.scope !== ALL_NAMESPACES) session.scope = ref.namespace;
  if (session.scope !== ALL_NAMESPACES) session.namespaces.add(session.scope);
}

/** @param {Ref[]} resources */
export function noteNamespaces(resources) {
  for (const { namespace } of resources) session.namespaces.add(namespace);
}

/** @param {string} section @param {import('../api/types.js').Params} [params] */
export const scopedHref = (section, params) => href(section, { namespace: session.scope, ...params });

/** With its namespace, unless that is the one being looked at. @param {Ref} ref */
export const nameOf = ref => (ref.namespace === session.scope ? ref.name : qualified(ref));

export const scopeInWords = () => (session.scope === ALL_NAMESPACES ? 'any namespace' : `the namespace ${session.scope}`);
