// Numbers and times in words.

const INTEGER = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });

/** @param {number} value */
export const number = value => INTEGER.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? '' : 's'}`;

/** @param {number} perSecond */
export const rate = perSecond => `${perSecond >= 0.05 && perSecond < 9.95 ? perSecond.toFixed(1) : number(perSecond)}/s`;

/** @param {number} count */
export function bytes(count) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'];
  const power = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, count)) / 10));
  const value = count / 1024 ** power;
  return `${power && value < 100 ? value.toFixed(1) : number(value)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.floor(seconds / 3600)} h`;
  return `${number(Math.floor(seconds / 86400))} days`;
}

/** @param {string | number} time */
export function relative(time) {
  const seconds = (Date.now() - new Date(time).getTime()) / 1000;
  return seconds > -1 ? `${duration(Math.max(0, seconds))} ago` : `in ${duration(-seconds)}`;
}

/** In UTC, like the brokers' logs. @param {string} time */
export function timestamp(time) {
  const date = new Date(time);
  return Number.isNaN(date.getTime()) ? time : `${date.toISOString().slice(0, 19).replace('T', ' ')} UTC`;
}
