// A seek takes two steps: the button first previews the target, and only then moves to it.
/** @import { SeekPreview, SeekTarget, Subscription } from '../../api/types.js' */
import { previewSeek, seek } from '../../api/subscriptions.js';
import { qualified } from '../../routes.js';
import { session } from '../../state/session.js';
import { Dialog } from '../../view/dialog.js';
import { h } from '../../view/dom.js';
import { counted, timestamp } from '../../view/format.js';
import { field, formValues } from '../../view/forms.js';
import { toast } from '../../view/toast.js';

const CHOICES = { time: 'A time', earliest: 'The earliest message', latest: 'The end', offset: 'An offset in one partition' };
/** @type {Record<string, number>} */
const UNIT_MS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const DURATION_PART = /(\d{1,6}(?:\.\d+)?)(ms|s|m|h|d)/g;

/** @param {Subscription} subscription @param {() => void} after */
export function openSeek(subscription, after) {
  let choice = 'time';
  let edits = 0;
  /** @type {{target: SeekTarget, preview: SeekPreview} | undefined} */
  let previewed;

  const dialog = new Dialog({
    title: () => `Seek ${qualified(subscription)}`,
    body: () => [
      h('fieldset', h('legend', 'Move its position, for every tenant, to'), Object.entries(CHOICES).map(([value, label]) =>
        h('label.check', h('input', { type: 'radio', name: 'choice', value, checked: choice === value, oninput: () => choice = value }), label))),
      h('div.fields',
        choice === 'time' && field('Time', { name: 'time', value: '-15m', placeholder: '-15m, or RFC 3339', required: true }),
        choice === 'offset' && ['Partition', 'Offset'].map(label => field(label, { name: label.toLowerCase(), type: 'number', min: 0, required: true }))),
      h('div', { role: 'status' }, previewed && previewView(previewed.target, previewed.preview)),
    ],
    button() {
      if (!previewed) return { label: 'Preview' };
      return session.readOnly ? undefined : { label: `Skip ${amount(previewed.preview, 'skips')} and repeat ${amount(previewed.preview, 'repeats')}`, danger: true };
    },
    edited() {
      edits += 1;
      previewed = undefined;
    },
    async submit(event) {
      if (previewed) {
        await seek(subscription, previewed.target).finally(after);
        toast(`The position of ${subscription.name} has moved.`);
        dialog.close();
        return;
      }
      const target = targetOf(formValues(event));
      const editsBefore = edits;
      const preview = await previewSeek(subscription, target);
      if (edits !== editsBefore) return;
      previewed = { target, preview };
      // A second Enter must not confirm what has not been read.
      document.querySelector('dialog')?.querySelector('button')?.focus();
    },
  });
}

/** @param {Record<string, string | undefined>} values @returns {SeekTarget} */
function targetOf({ choice = '', time = '', partition, offset }) {
  if (choice === 'offset') return { partition: Number(partition), offset: Number(offset) };
  return { to: choice === 'time' ? absolute(time.trim()) : choice };
}

/** Fixes a time such as `-15m`, so that the seek goes where the preview went. @param {string} time */
function absolute(time) {
  if (time === '-' || time.replace(DURATION_PART, '') !== '-') return time;
  const ms = [...time.matchAll(DURATION_PART)].reduce((sum, [, count, unit = '']) => sum + Number(count) * (UNIT_MS[unit] ?? 0), 0);
  return new Date(Date.now() - ms).toISOString();
}

/** @param {SeekPreview} preview @param {'skips' | 'repeats'} what */
const amount = (preview, what) => `${preview.exact || !preview[what] ? '' : 'up to '}${counted(preview[what], 'message')}`;

/** @param {SeekTarget} target @param {SeekPreview} preview */
function previewView(target, preview) {
  const to = 'to' in target ? target.to : '';
  const time = Date.parse(to);
  return h('div.preview',
    h('p', 'This skips ', h('strong', amount(preview, 'skips')), ' and repeats ', h('strong', amount(preview, 'repeats')), '.'),
    h('p.muted',
      !Number.isNaN(time) && `The new position is ${timestamp(to)}. `,
      time > Date.now() && 'All that is published until then is skipped too. ',
      to === 'latest' && 'What is published until you confirm is skipped too. ',
      session.readOnly ? 'This console is read-only, so it cannot seek.' : 'Skipped messages are never handled. Dead letters stay.'));
}
