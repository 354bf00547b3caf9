// The parts that screens are laid out with.
/** @import { Finding } from '../trouble.js' */
/** @import { Child } from './dom.js' */
import { h } from './dom.js';
import { number } from './format.js';
import { badge, link } from './values.js';

/** @param {Child} kicker What the screen is of. @param {Child} title @param {Child} [about] @param {Child} [actions] */
export const heading = (kicker, title, about, actions) => h('div.heading', { key: 'heading' },
  h('div', h('p.kicker', kicker), h('h1', title), about && h('p.about', about)),
  h('div.buttons', actions));

/** @param {string} title @param {Child} content @param {Child} [tools] */
export const section = (title, content, tools) => h('section', { key: title, 'aria-label': title },
  h('div.section-head', h('h2', title), tools), content);

/** @param {Child} content */
export const panel = content => h('div.panel', content);

/** @param {{label: string, href: string, current: boolean, count?: number}[]} entries @param {string} [style] */
export const tabs = (entries, style = 'tabs') => h(`nav.${style}`, { key: style, 'aria-label': style === 'tabs' ? 'Views' : 'Choices' },
  entries.map(({ label, href, current, count }) =>
    h('a', { href, 'aria-current': current && 'page' }, label, count ? [' ', h('span.tally', number(count))] : null)));

/** @param {Finding[]} findings */
export const findingList = findings => h('ul.findings', { key: 'findings' },
  findings.map(({ level, label, text, href }) => h('li', badge(level, label), href === location.hash ? h('span', text) : link(href, text))));

/** The worst finding, or else the resource's state. @param {Finding[]} findings @param {string} state */
export function healthBadge([worst], state) {
  if (worst) return badge(worst.level, worst.label);
  return state === 'retained' ? badge('idle', 'Deleted, retained') : badge('ok', 'Healthy');
}
