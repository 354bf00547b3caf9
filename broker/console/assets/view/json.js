import { tokens } from '../api/json-text.js';
import { h } from './dom.js';

/** Deeper levels are not indented further, or a small message could fill the page with spaces. */
const DEEPEST_INDENT = 24;

/** Indents and colours JSON, leaving each token as it was written. @param {string} text */
export function jsonView(text) {
  const words = Array.from(tokens(text), ([start, end]) => text.slice(start, end));
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return h('pre.json', { tabindex: 0 }, words.map((word, index) => {
    const next = words[index + 1];
    if (opens(word)) {
      depth += 1;
      return closes(next) ? word : word + newLine();
    }
    if (closes(word)) {
      depth -= 1;
      return opens(words[index - 1]) ? word : newLine() + word;
    }
    if (word === ',') return word + newLine();
    if (word === ':') return ': ';
    return h('bdi', { class: next === ':' ? 'name' : word.startsWith('"') ? 'string' : 'scalar' }, word);
  }));
}

/** @param {string} [word] */
const opens = word => word === '{' || word === '[';
/** @param {string} [word] */
const closes = word => word === '}' || word === ']';
