// JSON handled as text. `JSON.parse` rounds large numbers and forgets spacing, escapes and repeated names,
// so a message's data never goes through it.

const PUNCTUATION = '{}[],:';
const SPACE = ' \t\r\n';
/** The answer, its `messages`, one message, and its `event`. */
const EVENT_DEPTH = 4;

/**
 * The start and the end of each token. The text may be cut short.
 * @param {string} text @returns {Generator<[number, number]>}
 */
export function* tokens(text) {
  for (let start = 0, end = 1; start < text.length; start = end, end += 1) {
    const first = text.charAt(start);
    if (SPACE.includes(first)) continue;
    if (first === '"') {
      while (end < text.length && text[end] !== '"') end += text[end] === '\\' ? 2 : 1;
      end += 1;
    } else if (!PUNCTUATION.includes(first)) {
      while (end < text.length && !(PUNCTUATION + SPACE).includes(text.charAt(end))) end += 1;
    }
    yield [start, end];
  }
}

/** Parses a list of messages, leaving the `data` of each event as the text that was sent. @param {string} text */
export function parseMessages(text) {
  let quoted = '';
  let copied = 0;
  let depth = 0;
  let previous = 0;
  /** @type {number | undefined} */
  let dataStart;
  for (const [start, end] of tokens(text)) {
    const first = text.charAt(start);
    if (depth === EVENT_DEPTH && dataStart !== undefined && (first === ',' || first === '}')) {
      quoted += text.slice(copied, dataStart) + JSON.stringify(text.slice(dataStart, start).trim());
      copied = start;
      dataStart = undefined;
    }
    if (depth === EVENT_DEPTH && first === ':' && text.startsWith('"data"', previous)) dataStart = end;
    if (first === '{' || first === '[') depth += 1;
    if (first === '}' || first === ']') depth -= 1;
    previous = start;
  }
  return JSON.parse(quoted + text.slice(copied));
}
