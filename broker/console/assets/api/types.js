// The parts of the server's answers that the console reads. docs/openapi.yaml describes them in full.

/** @typedef {Record<string, string | number | boolean | undefined>} Params */
/** @typedef {{namespace: string, name: string}} Ref */
/** @typedef {{partition: number, offset: number}} Position */
/** @typedef {{namespace: string, readOnly: boolean, release: string}} Session */

/**
 * One answer of a list. Without a `cursor` it is the last.
 * @template T
 * @typedef {{items: T[], cursor?: string, remaining?: number}} Page
 */

/**
 * The data is in `data_base64`, or as JSON text in `data`, or is empty.
 * @typedef {{id: string, type: string, data?: string, data_base64?: string} & Params} CloudEvent
 */
/** @typedef {Position & {storedAt?: string, version?: number, event: CloudEvent}} Stored */
/** @typedef {{messages: Stored[], cursor: string, caughtUp: boolean, remaining?: number}} Read */
/** @typedef {{deliverAt: string, event: CloudEvent}} Delayed */
/** @typedef {{id: string, partition: number, offset?: number, duplicate: boolean, deliverAt?: string}} Published */

/**
 * @typedef {object} TopicStatus
 * @property {number} messages
 * @property {number} bytes
 * @property {number} [publishedPerSecond]
 * @property {string[]} [subscribers]
 * @property {{id: number, sealed: boolean, leader: string, replicas: string[], tier?: string, tenant?: string}[]} partitions
 * @property {{name: string, tenants: number, weight: number, partitions: number, pool?: string}[]} tiers
 * @property {string} [change]
 * @property {string} [full]
 * @property {number} [unmatched]
 * @property {number} [unmatchedDropped]
 * @property {number} [delayed]
 * @property {{subscription: string, state: string, messages: number}[]} [heldBy]
 */
/** @typedef {{keyAttribute: string, tenantAttribute: string}} Attributes */
/** @typedef {Ref & Attributes & {type: string, state: string, status?: TopicStatus, problem?: string}} Topic */
/** @typedef {{name: string, jsonSchema: unknown, retired: boolean}} SchemaVersion */
/** @typedef {{name: string, type: string, compatibility: string, enforcement: string, versions: SchemaVersion[]}} Schema */

/** @typedef {{tier: string, backlog: number, inFlight: number, pods: number, lastAskedSeconds?: number}} Workers */
/**
 * @typedef {object} SubscriptionStatus
 * @property {number} backlog
 * @property {number} inFlight
 * @property {number} deadLetters
 * @property {number} removed
 * @property {number} oldestAgeSeconds
 * @property {{tenant: string, backlog: number}[]} tenants Largest first.
 * @property {number} [failing]
 * @property {number} [settledPerSecond]
 * @property {string[]} [pausedTenants]
 * @property {Workers[]} [workers]
 * @property {Record<string, number>} [removedBy]
 * @property {number} [withheld]
 * @property {string} [startsAt]
 */
/**
 * @typedef {Ref & Attributes & {
 *   topicNamespace: string, topic: string, delivery: string, state: string, status?: SubscriptionStatus, problem?: string,
 * }} Subscription
 */
/** @typedef {Ref & {subscription: string, tier?: string, handler?: string, workers?: Workers}} Group */
/**
 * @typedef {{
 *   tenant: string, tier?: string, backlog: number, inFlight: number, failing: number, deadLetters: number,
 *   oldestAgeSeconds: number, paused: boolean,
 * }} Tenant
 */
/** @typedef {{to: string} | Position} SeekTarget */
/** @typedef {{skips: number, repeats: number, exact: boolean}} SeekPreview */
/** @typedef {{state: string, detail: string, behind?: Position & {id: string}, id?: string, failureId?: string, cursor?: string}} Why */

/** @typedef {'dead-letters' | 'failing'} FailureKind */
/** @typedef {{id: string, attempts: number, reason: string, failedAt?: string, event: CloudEvent}} Failure */
/** @typedef {{value: string, count: number, firstFailedAt?: string, lastFailedAt?: string}} FailureGroup */
/** @typedef {{count: number, reasons: FailureGroup[], tenants: FailureGroup[]}} FailureSummary */

/**
 * @typedef {{
 *   id: string, address: string, pool?: string, zone?: string, host?: string, state: string, replicas?: number,
 *   leaders?: number, catalog?: string, release?: string, spareBytes?: number,
 * }} Broker
 */
/** @typedef {{id: string, nodes: Broker[], moving?: number, leaderless?: number, format?: number}} Cluster */

export {};
