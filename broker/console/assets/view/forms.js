/** @import { Route } from '../routes.js' */
/** @import { Child, Props } from './dom.js' */
import { amended, go } from '../routes.js';
import { session } from '../state/session.js';
import { h } from './dom.js';
import { link, reasonText, tenantName } from './values.js';

/** @param {string} label @param {Props} props */
export const field = (label, props) => h('label.field', { key: label }, h('span', label),
  h('input', { type: 'text', autocomplete: 'off', spellcheck: 'false', ...props }));

/** @param {Event} event Of a form. @returns {Record<string, string | undefined>} */
export const formValues = event =>
  Object.fromEntries([...new FormData(/** @type {HTMLFormElement} */ (event.currentTarget))].map(([name, value]) => [name, String(value)]));

/** @param {Event} event Of an input or a select. */
export const inputValue = event => /** @type {HTMLInputElement} */ (event.target).value;

/** A button that changes something on the brokers. @param {Child} label @param {() => unknown} onclick @param {Props} [props] */
export const actionButton = (label, onclick, props) =>
  h('button', { type: 'button', onclick, ...props, ...(session.readOnly && { disabled: true, title: 'This console was started with --read-only.' }) }, label);

/**
 * A form whose fields are parameters of the URL.
 * @param {Route} route @param {{name: string, label: string, placeholder?: string}[]} fields @param {Child} [extra]
 */
export function filterForm(route, fields, extra) {
  const { params } = route;
  /** @param {Event} event */
  function onsubmit(event) {
    // An input drops line breaks, and cannot tell the unnamed tenant from any. So an untouched field keeps its parameter.
    const edited = Object.entries(formValues(event)).filter(([name, value]) => value !== (params[name] ?? '').replace(/[\r\n]/g, ''));
    go(amended(route, Object.fromEntries(edited.map(([name, value]) => [name, value || undefined]))));
  }
  /** @param {string} name @param {Child} content */
  const chip = (name, content) => h('span.chip', content, h('a', { href: amended(route, { [name]: undefined }), 'aria-label': `Any ${name}` }, '×'));
  const names = ['reason', ...fields.map(({ name }) => name)];
  return h('form.filters', { key: route.path, role: 'search', onsubmit },
    fields.map(({ name, label, placeholder }) => field(label, { name, placeholder, value: params[name] })),
    h('div.buttons',
      h('button', { type: 'submit' }, 'Search'),
      extra,
      names.some(name => params[name] !== undefined) && link(amended(route, Object.fromEntries(names.map(name => [name, undefined]))), 'Clear')),
    h('div.chips',
      params.reason !== undefined && chip('reason', reasonText(params.reason)),
      params.tenant === '' && chip('tenant', tenantName(''))));
}
