// An event's data as bytes, and back.
/** @import { CloudEvent } from './types.js' */

/** @param {CloudEvent} event */
export function dataBytes(event) {
  return event.data_base64 === undefined ? new TextEncoder().encode(event.data ?? '') : fromBase64(event.data_base64);
}

/** The text, if the bytes are UTF-8. With `cut`, they may end within a character. @param {Uint8Array} bytes */
export function utf8(bytes, cut = false) {
  try {
    return new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(bytes, { stream: cut });
  } catch {
    return undefined;
  }
}

/** The start of the data, for a row of a list. Undefined if it is not text. @param {CloudEvent} event */
export function dataExcerpt(event) {
  if (event.data_base64 === undefined) return (event.data ?? '').slice(0, 120);
  return utf8(fromBase64(event.data_base64.slice(0, 160)), event.data_base64.length > 160);
}

/** @param {string} text */
export const toBase64 = text => btoa(Array.from(new TextEncoder().encode(text), byte => String.fromCharCode(byte)).join(''));

/** @param {string} base64 */
function fromBase64(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, index) => binary.charCodeAt(index));
}
