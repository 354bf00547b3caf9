/** @import { CloudEvent, Delayed, Page, Params, Published, Read, Ref, Schema, Stored, Topic } from './types.js' */
import { get, getText, post, queryString } from './http.js';
import { parseMessages } from './json-text.js';
import { getOne, list, pathOf } from './resources.js';

/** @param {string} scope @param {AbortSignal} signal @returns {Promise<Topic[]>} */
export const listTopics = (scope, signal) => list('topics', scope, signal);

/** @param {Ref} topic @param {AbortSignal} signal @returns {Promise<Topic>} */
export const getTopic = (topic, signal) => getOne('topics', topic, signal);

/** @param {Ref} topic @param {AbortSignal} signal @returns {Promise<Schema[]>} */
export const listSchemas = async (topic, signal) => (await get(`${pathOf('topics', topic)}/schemas`, {}, signal)).schemas;

/** @param {Ref} topic @param {Params} params @param {AbortSignal} signal @returns {Promise<Read>} */
export const read = async (topic, params, signal) =>
  parseMessages(await getText(`${pathOf('topics', topic)}/messages`, params, signal));

/** A read, as a page of a list. @param {Ref} topic @param {Params} params @param {AbortSignal} signal @returns {Promise<Page<Stored>>} */
export async function listMessages(topic, { cursor, ...params }, signal) {
  const page = await read(topic, { ...params, from: cursor ?? params.from }, signal);
  return { items: page.messages, cursor: page.caughtUp ? undefined : page.cursor, remaining: page.remaining };
}

/** The server cannot narrow this list by `id`, so that is done here.
 * @param {Ref} topic @param {Params} params @param {AbortSignal} signal @returns {Promise<Page<Delayed>>} */
export async function listDelayed(topic, { id, ...params }, signal) {
  const limit = id === undefined ? params.limit : 1000;
  /** @type {{messages: Delayed[], cursor: string | null}} */
  const page = parseMessages(await getText(`${pathOf('topics', topic)}/delayed`, { ...params, limit }, signal));
  return { items: page.messages.filter(({ event }) => id === undefined || event.id === id), cursor: page.cursor ?? undefined };
}

/** @param {Ref} topic @param {string} id @param {string} tenant @returns {Promise<number>} */
export const cancelDelayed = async (topic, id, tenant) =>
  (await post(`${pathOf('topics', topic)}/delayed/cancel`, { ids: [id], tenant })).count;

/** @param {Ref} topic @param {CloudEvent} event @param {string} [delay] @returns {Promise<Published>} */
export const publish = (topic, event, delay) =>
  post(`${pathOf('topics', topic)}/messages${queryString({ delay })}`, event, 'application/cloudevents+json');
