import { go } from '../routes.js';
import { scopedHref } from '../state/session.js';
import { Dialog } from './dialog.js';
import { h } from './dom.js';

/** @type {{key: string, does: string, run: () => void}[]} */
const SHORTCUTS = [
  { key: '/', does: 'Search for a name or a message', run: () => document.getElementById('search')?.focus() },
  { key: 'j', does: 'Next row', run: () => moveRow(1) },
  { key: 'k', does: 'Previous row', run: () => moveRow(-1) },
  { key: 'o', does: 'Overview', run: () => go(scopedHref('')) },
  { key: 'd', does: 'Dead letters', run: () => go(scopedHref('dead-letters')) },
  { key: 'c', does: 'Cluster', run: () => go(scopedHref('cluster')) },
  { key: '?', does: 'This list', run: showShortcuts },
];

export function listenForShortcuts() {
  addEventListener('keydown', event => {
    const typing = event.target instanceof Element && event.target.matches('input:not([type=checkbox]), textarea, select');
    if (typing || event.ctrlKey || event.metaKey || event.altKey || document.querySelector('dialog[open]')) return;
    const shortcut = SHORTCUTS.find(({ key }) => key === event.key);
    if (!shortcut) return;
    event.preventDefault();
    shortcut.run();
  });
}

export function showShortcuts() {
  new Dialog({
    title: () => 'Keyboard',
    body: () => h('dl.shortcuts', SHORTCUTS.map(({ key, does }) => [h('dt', h('kbd', key)), h('dd', does)])),
  });
}

/** @param {number} step */
function moveRow(step) {
  const rows = [...document.querySelectorAll('main :is(tbody tr, .troubles > li):has(a)')];
  const index = rows.findIndex(row => row.contains(document.activeElement));
  rows[Math.max(0, index + step)]?.querySelector('a')?.focus();
}
