/** @import { Schema } from '../../api/types.js' */
/** @import { Tab, TabContext } from './screen.js' */
import { listSchemas } from '../../api/topics.js';
import { topicHref } from '../../routes.js';
import { Remote } from '../../state/remote.js';
import { h } from '../../view/dom.js';
import { jsonView } from '../../view/json.js';
import { panel, section } from '../../view/layout.js';
import { empty, loaded } from '../../view/states.js';
import { badge, facts, link, literal } from '../../view/values.js';

/** @param {TabContext} context @returns {Tab} */
export function schemasTab({ ref, signal }) {
  /** @param {Schema} schema */
  const schemaView = ({ name, type, compatibility, enforcement, versions }) => section(name, panel([
    facts([['Event type', link(topicHref(ref, '', { type }), literal(type))], ['Compatibility', compatibility], ['Enforcement', enforcement]]),
    versions.map(version => h('details', { open: version === versions.at(-1) },
      h('summary', `Version ${version.name} `, version.retired && badge('idle', 'Retired')),
      jsonView(JSON.stringify(version.jsonSchema)))),
  ]));
  // Described once, since schemas can be large.
  const views = new Remote(signal, async () => (await listSchemas(ref, signal)).map(schemaView));
  return { view: () => loaded(views, all => (all.length ? all : empty('No schema', 'Apply a Schema to have the data of an event type checked.'))) };
}
