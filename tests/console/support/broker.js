// A broker, its console, and the calls with which tests bring about a state and check the outcome.
import assert from 'node:assert/strict';
import { run, start, until } from './processes.js';

export const startBroker = (...args) => start(['serve', '--ephemeral', '--listen', '127.0.0.1:0', ...args], 'listening on');

export const startConsole = (server, ...args) => start(['console', '--listen', '127.0.0.1:0', '--server', server, ...args], 'console at');

export const ready = broker => until('the broker is ready', async () => (await fetch(`${broker.url}/readyz`)).ok);

export const resource = (kind, name, spec) => ({ apiVersion: 'millrace.dev/v1', kind, metadata: { name }, spec });
export const topic = (name, spec) => resource('Topic', name, { partitions: 1, ...spec });
/** Its leases and its backoff outlast the test, so that nothing changes by itself. */
export const subscription = (name, topicName, spec) =>
  resource('Subscription', name, { topicRef: { name: topicName }, start: 'Earliest', ackDeadline: '10m', ...spec });
export const manifests = resources => resources.map(item => JSON.stringify(item)).join('\n---\n');

/** `count` events, whose ids are the prefix and a number. Each has a key of its own unless one is given. */
export const events = (prefix, count, attributes) =>
  Array.from({ length: count }, (_, index) => ({ id: `${prefix}-${index}`, partitionkey: `key-${prefix}-${index}`, data: { index }, ...attributes }));

export class Namespace {
  constructor(broker, name) {
    this.broker = broker;
    this.name = name;
  }

  async apply(...resources) {
    await run(['apply', '--server', this.broker.url, '-n', this.name, '-f', '-'], manifests(resources));
  }

  async call(path, body, headers) {
    const options = body === undefined ? {} : { method: 'POST', headers, body: Buffer.isBuffer(body) ? body : JSON.stringify(body) };
    const response = await fetch(`${this.broker.url}/v1/namespaces/${this.name}/${path}`, options);
    const text = await response.text();
    assert.ok(response.ok && response.status !== 207, `${path}: ${text}`);
    return JSON.parse(text);
  }

  publish(topicName, batch, query = '') {
    const complete = batch.map(event => ({ specversion: '1.0', source: 'test', type: 'order.placed', ...event }));
    return this.call(`topics/${topicName}/messages${query}`, complete, { 'content-type': 'application/cloudevents-batch+json' });
  }

  status(name) {
    return this.call(`subscriptions/${name}`);
  }

  /** Waits until the subscription's status has these values. */
  reaches(name, expected) {
    return until(`${name} has ${JSON.stringify(expected)}`, async () => {
      const status = await this.status(name);
      return Object.entries(expected).every(([field, value]) => JSON.stringify(status[field]) === JSON.stringify(value));
    });
  }

  async receive(name, count) {
    const messages = [];
    await until(`${name} has delivered ${count}`, async () => {
      messages.push(...(await this.call(`subscriptions/${name}/receive`, { max: count - messages.length, wait: '1s' })).messages);
      return messages.length === count;
    });
    return messages;
  }

  /** Receives `count` messages, and answers them all with `ack`, `nack` or `reject`. */
  async settle(name, count, verb, fields) {
    const receipts = (await this.receive(name, count)).map(({ receipt }) => receipt);
    await this.call(`subscriptions/${name}/${verb}`, { receipts, ...fields });
  }

  /** Makes dead letters in a subscription that has nothing else to deliver. */
  async deadLetters(topicName, name, batch, reason) {
    await this.publish(topicName, batch);
    await this.settle(name, batch.length, 'reject', { reason });
  }

  /** The same, for failing messages. */
  async failing(topicName, name, batch, reason) {
    await this.publish(topicName, batch);
    await this.settle(name, batch.length, 'nack', { reason, delay: '10m' });
  }
}
