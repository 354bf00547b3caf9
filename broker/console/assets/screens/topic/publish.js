/** @import { CloudEvent, Published, Topic } from '../../api/types.js' */
import { toBase64 } from '../../api/event-data.js';
import { publish } from '../../api/topics.js';
import { delayedHref, messageHref } from '../../routes.js';
import { Dialog } from '../../view/dialog.js';
import { h } from '../../view/dom.js';
import { field, formValues } from '../../view/forms.js';
import { toast } from '../../view/toast.js';
import { link, literal } from '../../view/values.js';

/** @param {Topic} topic @param {() => void} after */
export function openPublish(topic, after) {
  // The same for every try, so that a topic with deduplication stores a repeated one once.
  const id = `test-${crypto.getRandomValues(new Uint32Array(1)).join('')}`;
  const dialog = new Dialog({
    title: () => `Publish a test event to ${topic.name}`,
    body: () => [
      h('p', 'It is a real message: every subscription that matches it will deliver it.'),
      h('div.fields',
        field('Type', { name: 'type', value: 'test', required: true }),
        field('Id', { name: 'id', value: id, required: true }),
        field('Tenant', { name: 'tenant' }),
        topic.keyAttribute !== topic.tenantAttribute && field('Key', { name: 'key' }),
        field('Content type', { name: 'contentType', value: 'application/json' }),
        field('Delay', { name: 'delay', placeholder: 'none, or such as 10m' })),
      h('label.field', h('span', 'Data'), h('textarea', { name: 'data', rows: 6, spellcheck: 'false', value: '{}' })),
    ],
    button: () => ({ label: 'Publish' }),
    async submit(submitted) {
      const values = formValues(submitted);
      const event = newEvent(topic, values);
      toast(outcome(topic, event, await publish(topic, event, values.delay || undefined)));
      dialog.close();
      after();
    },
  });
}

/** @param {Topic} topic @param {Record<string, string | undefined>} values @returns {CloudEvent} */
const newEvent = (topic, { id = '', type = '', key, tenant, contentType, data }) => ({
  specversion: '1.0',
  id,
  type,
  source: 'millrace-console',
  datacontenttype: contentType || undefined,
  ...(key && { [topic.keyAttribute]: key }),
  ...(tenant && { [topic.tenantAttribute]: tenant }),
  data_base64: data ? toBase64(data) : undefined,
});

/** @param {Topic} topic @param {CloudEvent} event @param {Published} published */
function outcome(topic, event, { partition, offset, duplicate }) {
  const href = offset === undefined ? delayedHref(topic, event) : messageHref(topic, { partition, offset });
  return [duplicate ? 'Already stored: ' : 'Published ', link(href, literal(event.id))];
}
