// Requests to the console's server. Paths are relative, so that they stay below the secret in the page's URL.
/** @import { Params } from './types.js' */

const READ_TIMEOUT_MS = 60_000;

/** A request that failed. A `status` of 0 means that the console's server gave no answer. */
export class Problem extends Error {
  /** @param {number} status @param {string} detail @param {{pointer: string, detail: string}[]} [violations] */
  constructor(status, detail, violations = []) {
    super(detail);
    this.status = status;
    this.violations = violations;
  }
}

/** An empty value is sent, since it names the unnamed tenant. @param {Params} params */
export function queryString(params) {
  const pairs = Object.entries(params)
    .flatMap(([name, value]) => (value === undefined ? [] : `${encodeURIComponent(name)}=${encodeURIComponent(value)}`));
  return pairs.length ? `?${pairs.join('&')}` : '';
}

/** @param {string} path @param {Params} params @param {AbortSignal} signal */
export async function getText(path, params, signal) {
  const timeout = AbortSignal.timeout(READ_TIMEOUT_MS);
  try {
    return await request(path + queryString(params), { signal: AbortSignal.any([signal, timeout]) });
  } catch (error) {
    throw timeout.aborted ? new Problem(504, 'There was no answer within a minute.') : error;
  }
}

/** @param {string} path @param {Params} params @param {AbortSignal} signal */
export async function get(path, params, signal) {
  return JSON.parse(await getText(path, params, signal));
}

/** Takes no signal: leaving a screen must not leave an action half done. @param {string} path @param {unknown} body */
export async function post(path, body, contentType = 'application/json') {
  return JSON.parse(await request(path, { method: 'POST', headers: { 'content-type': contentType }, body: JSON.stringify(body) }));
}

/** @param {string} url @param {RequestInit} options */
async function request(url, options) {
  let response, text;
  try {
    response = await fetch(url, { cache: 'no-store', ...options });
    text = await response.text();
  } catch (error) {
    throw options.signal?.aborted ? error : new Problem(0, '');
  }
  if (!response.ok) throw parseProblem(response, text);
  return text;
}

/** @param {Response} response @param {string} text */
function parseProblem(response, text) {
  try {
    const { detail, errors } = JSON.parse(text);
    return new Problem(response.status, detail, errors);
  } catch {
    return new Problem(response.status, text.slice(0, 500) || response.statusText);
  }
}
