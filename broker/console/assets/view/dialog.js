// The one modal dialog. The browser keeps the focus inside it, and gives it back on closing.
/** @import { Child } from './dom.js' */
import { redraw } from '../state/redraw.js';
import { h } from './dom.js';
import { failure, loading } from './states.js';
import { toast } from './toast.js';

let opened = 0;
/** @type {Dialog | undefined} */
let current;

export class Dialog {
  busy = false;
  /** @type {unknown} */
  error;
  key = ++opened;
  /** Aborted when it closes. */
  lifetime = new AbortController();

  /**
   * Opens it.
   * @param {object} parts
   * @param {() => Child} parts.title
   * @param {() => Child} parts.body
   * @param {() => {label: string, danger?: boolean} | undefined} [parts.button]
   * @param {(event: Event) => Promise<void>} [parts.submit]
   * @param {() => void} [parts.edited]
   */
  constructor(parts) {
    this.parts = parts;
    current = this;
    redraw();
  }

  /** Runs one task at a time, and shows its failure. @param {() => Promise<void>} task */
  async run(task) {
    if (this.busy) return;
    this.busy = true;
    this.error = undefined;
    try {
      await task();
    } catch (error) {
      this.error = error;
      if (current !== this && error !== this.lifetime.signal.reason) toast(failure(error), { stays: true });
    }
    this.busy = false;
    redraw();
  }

  close() {
    if (current === this) closeDialog();
  }
}

export function closeDialog() {
  document.querySelector('dialog')?.close();
  current?.lifetime.abort();
  current = undefined;
  redraw();
}

export function dialogView() {
  const dialog = current;
  if (!dialog) return null;
  const { title, body, submit, edited } = dialog.parts;
  const button = dialog.parts.button?.();
  return h('dialog', {
    key: dialog.key,
    'aria-labelledby': 'dialog-title',
    mounted: (/** @type {HTMLDialogElement} */ element) => element.showModal(),
    onclose: () => dialog.close(),
  },
  h('form', { onsubmit: (/** @type {Event} */ event) => submit && dialog.run(() => submit(event)), oninput: edited },
    h('h2', { id: 'dialog-title' }, title()),
    h('div.dialog-body', body(), Boolean(dialog.error) && failure(dialog.error)),
    h('div.buttons',
      dialog.busy && loading('Working…'),
      // It comes first, so that Enter in a dialog without fields changes nothing.
      h('button', { key: 'close', type: 'button', onclick: closeDialog }, button && !dialog.busy ? 'Cancel' : 'Close'),
      button && h('button', {
        key: 'submit',
        type: 'submit',
        class: button.danger ? 'danger' : 'primary',
        'aria-disabled': String(dialog.busy),
        // The second half of a double click must not confirm what the first half brought up.
        onclick: (/** @type {MouseEvent} */ event) => event.detail > 1 && event.preventDefault(),
      }, button.label))));
}
