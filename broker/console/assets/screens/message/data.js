// A message's data as JSON, text or hex, and as a file.
/** @import { CloudEvent } from '../../api/types.js' */
/** @import { Route } from '../../routes.js' */
import { dataBytes, utf8 } from '../../api/event-data.js';
import { amended } from '../../routes.js';
import { h } from '../../view/dom.js';
import { bytes as size, counted } from '../../view/format.js';
import { jsonView } from '../../view/json.js';
import { panel, section, tabs } from '../../view/layout.js';
import { empty } from '../../view/states.js';

const MOST_BYTES_SHOWN = 64 * 1024;
const HEX_ROW_BYTES = 16;

/** @param {CloudEvent} event @param {Route} route */
export function dataSection(event, route) {
  const bytes = dataBytes(event);
  if (!bytes.length) return section('Data', empty(event.millraceerased ? 'Its data has been erased' : 'It has no data'));

  const shown = bytes.subarray(0, MOST_BYTES_SHOWN);
  const text = utf8(bytes);
  const start = () => utf8(shown, true) ?? '';
  const forms = [
    ...text !== undefined && isJson(text) ? [{ name: 'json', label: 'JSON', extension: 'json', view: () => jsonView(start()) }] : [],
    ...text !== undefined ? [{ name: 'text', label: 'Text', extension: 'txt', view: () => h('pre', { tabindex: 0 }, start()) }] : [],
    { name: 'hex', label: 'Hex', extension: 'bin', view: () => h('pre.hex', { tabindex: 0 }, hexDump(shown)) },
  ];
  const chosen = forms.find(({ name }) => name === route.params.data) ?? forms[0];
  const fileName = `${event.id.replace(/[^\w-]/g, '_').slice(0, 100)}.${forms[0]?.extension}`;
  return section('Data', [
    panel(chosen?.view()),
    bytes.length > shown.length && h('p.hint', `These are the first ${size(shown.length)}. Download it for the rest.`),
  ], h('div.buttons',
    tabs(forms.map(form => ({ label: form.label, href: amended(route, { data: form.name }), current: form === chosen })), 'choices'),
    h('button', { onclick: () => download(bytes, fileName) }, `Download ${counted(bytes.length, 'byte')}`)));
}

/** @param {string} text */
function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** @param {Uint8Array} bytes */
function hexDump(bytes) {
  const rows = [];
  for (let offset = 0; offset < bytes.length; offset += HEX_ROW_BYTES) {
    const row = [...bytes.subarray(offset, offset + HEX_ROW_BYTES)];
    const digits = row.map(byte => byte.toString(16).padStart(2, '0')).join(' ');
    const letters = row.map(byte => (byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : '.')).join('');
    rows.push(`${offset.toString(16).padStart(6, '0')}  ${digits.padEnd(3 * HEX_ROW_BYTES)} ${letters}`);
  }
  return rows.join('\n');
}

/** The type is never the publisher's, which could make a browser run the data. @param {Uint8Array<ArrayBuffer>} bytes @param {string} fileName */
function download(bytes, fileName) {
  const url = URL.createObjectURL(new Blob([bytes], { type: 'application/octet-stream' }));
  Object.assign(document.createElement('a'), { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
