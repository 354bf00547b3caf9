/** @import { Child } from './dom.js' */
import { h } from './dom.js';

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {'lead' | 'number' | 'wide' | 'chart' | 'select' | 'actions'} [kind] See tables.css.
 */

/**
 * In a narrow window each row becomes a card, and `data-title` labels its cells.
 * @template T
 * @param {string} label @param {T[]} rows @param {(row: T) => string | number} key @param {(Column<NoInfer<T>> | false)[]} columns
 */
export function table(label, rows, key, columns) {
  const shown = columns.filter(column => column !== false);
  return h('div.table', h('table', { 'aria-label': label },
    h('thead', h('tr', shown.map(({ title, kind }) => h('th', { scope: 'col', class: kind }, h('span', title))))),
    h('tbody', rows.map(row => h('tr', { key: key(row) },
      shown.map(({ title, kind, cell }) => h('td', { class: kind, 'data-title': title }, cell(row))))))));
}
