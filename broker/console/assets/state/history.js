// What the page has seen of each figure, for the charts. The brokers keep no history.

/** @typedef {{at: number, value: number}} Sample */

export const HISTORY_MS = 5 * 60_000;

/** @type {Map<string, Sample[]>} */
const series = new Map();

/** @param {string} owner @param {Record<string, number | undefined>} figures */
export function record(owner, figures) {
  const at = Date.now();
  for (const [figure, value] of Object.entries(figures)) {
    if (value === undefined) continue;
    const samples = history(owner, figure);
    samples.push({ at, value });
    samples.splice(0, samples.findIndex(sample => sample.at > at - HISTORY_MS));
    series.set(`${owner} ${figure}`, samples);
  }
}

/** Oldest first. @param {string} owner @param {string} figure */
export const history = (owner, figure) => series.get(`${owner} ${figure}`) ?? [];
