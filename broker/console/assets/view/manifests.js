/** @import { Ref } from '../api/types.js' */
import { getManifest } from '../api/resources.js';
import { Remote } from '../state/remote.js';
import { h } from './dom.js';
import { panel } from './layout.js';
import { loaded } from './states.js';

/** The YAML of some resources. @param {AbortSignal} signal @param {() => Promise<(Ref & {kind: string})[]>} listResources */
export function manifestsTab(signal, listResources) {
  const yaml = new Remote(signal, async () => {
    const documents = [];
    for (const resource of await listResources()) documents.push((await getManifest(resource.kind, resource, signal)).replace(/^---\n/, '').trim());
    return documents.join('\n---\n');
  });
  return () => loaded(yaml, text => [
    h('p.hint', 'This is what the brokers have in force. To change it, edit the manifest in Git and apply it.'),
    panel(h('pre', { tabindex: 0, 'aria-label': 'YAML' }, text)),
  ]);
}
