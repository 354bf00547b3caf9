// Single values, as they appear in cells and sentences.
/** @import { Attributes, CloudEvent } from '../api/types.js' */
/** @import { Child } from './dom.js' */
import { dataExcerpt } from '../api/event-data.js';
import { h } from './dom.js';
import { number, relative, timestamp } from './format.js';
import { exact } from './text.js';

/** @param {Child} content */
export const muted = content => h('span.muted', content);

/** @param {string} href @param {Child} content */
export const link = (href, content) => h('a', { href }, content);

/** A publisher's text, such as a key or an id. @param {unknown} text */
export const literal = text => (text === undefined || text === '' ? muted('–') : h('bdi.literal', { title: String(text) }, exact(String(text))));

/** @param {string} tenant */
export const tenantName = tenant => (tenant ? literal(tenant) : h('i.muted', 'no tenant'));

/** @param {string} reason */
export const reasonText = reason => (reason ? h('bdi.reason', { title: reason }, reason) : h('i.muted', 'no reason given'));

/** Empty for the unnamed tenant. @param {Attributes} attributes @param {CloudEvent} event */
export const tenantOf = (attributes, event) => String(event[attributes.tenantAttribute] ?? '');

/** A count that leads to what it counts. @param {number | undefined} count @param {string} href @param {string} [level] */
export const countLink = (count, href, level) => (count ? h('a.count', { href, class: level }, number(count)) : muted(count ?? '–'));

/** @param {string | undefined} time */
export const ago = time => (time ? h('time', { datetime: time, title: timestamp(time) }, relative(time)) : muted('–'));

/** @param {string | undefined} time */
export const moment = time => (time ? [timestamp(time), ' ', muted(`(${relative(time)})`)] : muted('–'));

/** @param {string} level `ok`, `warn`, `bad` or `idle`. @param {string} label */
export const badge = (level, label) => h('span.badge', { class: level }, label);

/** @param {CloudEvent} event */
export function excerpt(event) {
  const text = dataExcerpt(event);
  if (text) return h('bdi.excerpt', text);
  return h('i.muted', event.millraceerased ? 'erased' : text === undefined ? 'binary' : 'empty');
}

/** Pairs of a name and a value. @param {[string, Child][]} pairs */
export const facts = pairs => h('dl.facts', pairs.map(([name, value]) => h('div', h('dt', name), h('dd', value))));
