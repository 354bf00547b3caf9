/** @import { Sample } from '../state/history.js' */
/** @import { Child } from './dom.js' */
import { h } from './dom.js';
import { duration } from './format.js';

const WIDTH = 100;
const HEIGHT = 30;
/** So that the first few samples are not stretched over the whole width. */
const SHORTEST_SPAN_MS = 20_000;

/** A line from zero up to the largest sample, with the newest at the right. @param {Sample[]} samples */
export function sparkline(samples) {
  const end = samples.at(-1)?.at ?? 0;
  const span = Math.max(SHORTEST_SPAN_MS, end - (samples[0]?.at ?? 0));
  const top = Math.max(1, ...samples.map(({ value }) => value));
  const points = samples.map(({ at, value }) => [WIDTH * (1 - (end - at) / span), (HEIGHT - 1) - (HEIGHT - 4) * value / top].map(n => n.toFixed(1)));
  const line = `M${points.join('L')}`;
  return h('svg.sparkline', { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: 'none', 'aria-hidden': 'true' },
    h('path.axis', { d: `M0,${HEIGHT - 1}H${WIDTH}` }),
    points.length > 1 && [h('path.area', { d: `${line}V${HEIGHT - 1}H${points[0]?.[0]}Z` }), h('path.line', { d: line })],
    points.length > 0 && h('path.newest', { d: `M${points.at(-1)}h0` }));
}

/** @param {number} part @param {number} whole */
export const bar = (part, whole) => h('svg.bar', { viewBox: '0 0 100 6', preserveAspectRatio: 'none', 'aria-hidden': 'true' },
  h('rect.whole', { width: 100, height: 6 }),
  h('rect.part', { width: part && Math.max(1, Math.min(100, 100 * part / whole)), height: 6 }));

/** @typedef {{label: string, value: string, href?: string, samples?: Sample[], note?: Child, level?: string | false}} Figure */

/** A row of large figures. @param {(Figure | false)[]} figures */
export const figureRow = figures => h('div.figures', { key: 'figures' }, figures.map(figure => figure && figureView(figure)));

/** @param {Figure} figure */
function figureView({ label, value, href, samples, note, level }) {
  const seconds = ((samples?.at(-1)?.at ?? 0) - (samples?.[0]?.at ?? 0)) / 1000;
  return h(href ? 'a.figure' : 'div.figure', { key: label, href },
    h('span.label', label, seconds >= 1 && h('span.span', { 'aria-hidden': 'true' }, `last ${duration(seconds)}`)),
    h('span.value', { class: level }, value),
    samples ? sparkline(samples) : h('span.note', note));
}
