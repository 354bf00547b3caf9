/** @import { Child } from './dom.js' */
import { Dialog } from './dialog.js';
import { h } from './dom.js';
import { counted } from './format.js';
import { toast } from './toast.js';

/**
 * Asks before an action, with a count that is taken at that moment.
 * @param {object} action
 * @param {string} action.verb As on the button.
 * @param {string} action.done The verb's past tense.
 * @param {string} action.noun What is counted.
 * @param {Child} action.body
 * @param {boolean} [action.danger]
 * @param {(signal: AbortSignal) => number | Promise<number>} action.count
 * @param {() => Promise<number>} action.act Returns how many it reached.
 * @param {() => void} action.after Also called after a failure, which may have left the action partly done.
 */
export function confirmAction({ verb, done, noun, body, danger, count, act, after }) {
  /** @type {number | undefined} */
  let total;
  const dialog = new Dialog({
    title: () => (total === undefined ? `Counting ${noun}s` : total ? `${verb} ${counted(total, noun)}?` : `There are no such ${noun}s now`),
    body: () => h('div', body),
    button: () => (total ? { label: `${verb} ${counted(total, noun)}`, danger } : undefined),
    async submit() {
      if (!total) return;
      try {
        toast(`${done} ${counted(await act(), noun)}.`);
        dialog.close();
      } catch (error) {
        // It may be partly done.
        total = await Promise.resolve(count(dialog.lifetime.signal)).catch(() => total);
        throw error;
      } finally {
        after();
      }
    },
  });
  void dialog.run(async () => {
    total = await count(dialog.lifetime.signal);
  });
}
