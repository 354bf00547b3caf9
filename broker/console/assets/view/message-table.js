/** @import { Attributes, CloudEvent, Ref, Stored } from '../api/types.js' */
/** @import { Column } from './table.js' */
import { messageHref } from '../routes.js';
import { table } from './table.js';
import { ago, excerpt, link, literal, muted, tenantName, tenantOf } from './values.js';

/** @param {Stored} message */
export const positionOf = ({ partition, offset }) => `${partition}:${offset}`;

/** @param {Attributes} attributes @returns {Column<{event: CloudEvent}>[]} */
export const ownerColumns = attributes => [
  { title: 'Tenant', cell: ({ event }) => tenantName(tenantOf(attributes, event)) },
  { title: 'Key', cell: ({ event }) => literal(event[attributes.keyAttribute]) },
];

/** @type {Column<{event: CloudEvent}>} */
export const typeColumn = { title: 'Type', cell: ({ event }) => literal(event.type) };

/** @type {Column<{event: CloudEvent}>} */
export const dataColumn = { title: 'Data', kind: 'wide', cell: ({ event }) => excerpt(event) };

/** @param {Ref} topic @param {Attributes} attributes @param {Stored[]} messages @param {Column<Stored>} [last] */
export const messageTable = (topic, attributes, messages, last = dataColumn) => table('Messages', messages, positionOf, [
  { title: 'Id', kind: 'lead', cell: row => link(messageHref(topic, row), literal(row.event.id)) },
  { title: 'Stored', cell: row => ago(row.storedAt) },
  { title: 'Position', cell: row => muted(positionOf(row)) },
  typeColumn,
  ...ownerColumns(attributes),
  last,
]);
