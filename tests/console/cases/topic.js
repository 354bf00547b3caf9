import assert from 'node:assert/strict';
import { events, resource, subscription, topic } from '../support/broker.js';
import { button, cell, column, confirm, dialog, field, hasRows, link, reads, row, rows, search, sees, tab, title } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

const schema = resource('Schema', 'placed', {
  topicRef: { name: 'orders' },
  type: 'order.placed',
  versions: [{ name: 'v1', jsonSchema: { type: 'object', properties: { total: { type: 'integer' } } } }],
});

consoleTest("a topic's messages are browsed in both orders, and searched", async ({ page, space, open }) => {
  await space.apply(topic('orders'));
  await space.publish('orders', events('a', 60, { tenant: 'acme', partitionkey: 'one' }));
  await space.publish('orders', [{ id: 'paid', type: 'order.paid', tenant: 'globex', partitionkey: 'two' }]);
  const first = cell(rows(page, 'Messages').first(), 'Id');

  await open('topics/NS/orders');
  await hasRows(page, 'Messages', 50);
  await reads(first, 'paid');
  await button(page, 'Next').click();
  await hasRows(page, 'Messages', 11);
  await reads(first, 'a-10');
  await button(page, 'Previous').click();
  await reads(first, 'paid');
  await link(page, 'Oldest first').click();
  await reads(first, 'a-0');

  for (const [values, id] of [[{ Id: 'a-7' }, 'a-7'], [{ Key: 'two' }, 'paid'], [{ Tenant: 'globex', Since: '-1h' }, 'paid'], [{ Type: 'order.paid' }, 'paid']]) {
    await search(page, values);
    await column(page, 'Messages', 'Id', [id]);
    await link(page, 'Clear').click();
    await reads(first, 'a-0');
  }
  await search(page, { Until: '-1h' });
  await sees(page, 'No message matches');
  await search(page, { Until: 'soon' });
  await sees(page.getByRole('alert'), 'The request was refused');
});

consoleTest('a search that takes several calls shows its progress, and can be stopped and continued', async ({ page, space, open }) => {
  await space.apply(topic('orders'));
  await space.publish('orders', events('a', 3, { partitionkey: 'one' }));
  // As in a long log: the first answer is short, and the second takes its time.
  let calls = 0;
  await page.route('**/messages?*', route => {
    calls += 1;
    if (calls !== 2) void route.continue({ url: route.request().url().replace('limit=50', calls === 1 ? 'limit=1' : '$&') });
  });
  try {
    await open('topics/NS/orders?key=one');
    await sees(page, /Searching, with about \d+ messages? to go/);
    await column(page, 'Messages', 'Id', ['a-2']);
    await button(page, 'Stop').click();
    await button(page, 'Next').click();
    await column(page, 'Messages', 'Id', ['a-1', 'a-0']);
  } finally {
    await page.unrouteAll();
  }
});

consoleTest('following shows only what is published from then on', async ({ page, space, open }) => {
  await space.apply(topic('orders'));
  await space.publish('orders', events('old', 1, { tenant: 'acme' }));
  await open('topics/NS/orders?tenant=acme');
  await link(page, 'Follow').click();
  await sees(page, 'Waiting for the next message');
  await space.publish('orders', events('other', 1, { tenant: 'globex' }));
  await space.publish('orders', events('new', 2, { tenant: 'acme', partitionkey: 'one' }));
  await column(page, 'Messages', 'Id', ['new-1', 'new-0']);
});

consoleTest("a test event is checked by the topic's schema, and published as it was typed", async ({ page, space, open }) => {
  await space.apply(topic('orders', { keyAttribute: 'account' }), schema);
  await open('topics/NS/orders');
  await sees(page, 'No message is stored');
  await button(page, 'Publish a test event').click();
  for (const [label, value] of Object.entries({ Type: 'order.placed', Id: 'mine', Tenant: 'acme', Key: 'k', Data: '{"total": "many"}' })) {
    await dialog(page).getByRole('textbox', { name: label, exact: true }).fill(value);
  }
  await button(dialog(page), 'Publish').click();
  await sees(dialog(page).getByRole('alert'), '/total');

  await dialog(page).getByRole('textbox', { name: 'Data' }).fill('{"total": 42, "note": "né"}');
  await confirm(page, 'Publish', 'Published mine');
  await column(page, 'Messages', 'Data', ['{"total": 42, "note": "né"}']);
  const { messages: [{ event }] } = await space.call('topics/orders/messages');
  assert.deepEqual([event.account, event.tenant], ['k', 'acme']);
  await link(page.getByRole('status', { name: 'Outcome' }), 'mine').click();
  await title(page, 'mine');
});

consoleTest("a delayed message is inspected and cancelled, and another tenant's of the same id stays", async ({ page, space, open }) => {
  await space.apply(topic('orders'), subscription('mail', 'orders'));
  await space.publish('orders', [{ id: 'remind', tenant: 'acme' }], '?delay=1h');
  await open('topics/NS/orders/delayed');
  await button(page, 'Publish a test event').click();
  await field(dialog(page), 'Id').fill('remind');
  await field(dialog(page), 'Delay').fill('2h');
  await confirm(page, 'Publish', 'Published remind');
  await hasRows(page, 'Delayed messages', 2);

  await link(row(page, 'Delayed messages', 'acme'), 'remind').click();
  await column(page, 'Where it stands', 'State', ['Delayed']);
  await page.goBack();
  assert.match(await link(row(page, 'Delayed messages', 'no tenant'), 'remind').getAttribute('href'), /[?&]tenant=(&|$)/);
  await button(row(page, 'Delayed messages', 'no tenant'), 'Cancel…').click();
  await confirm(page, 'Delete 1 delayed message', 'Cancelled 1 delayed message.');
  await column(page, 'Delayed messages', 'Tenant', ['acme']);
});

consoleTest('a topic shows its unmatched messages, subscribers, partitions, tiers, schemas and YAML', async ({ page, space, open }) => {
  await space.apply(
    topic('orders', { type: 'Queue', tiers: [{ name: 'gold', tenants: ['acme'], weight: 10, partitionsPerTenant: 1 }] }),
    subscription('refunds', 'orders', { filter: { types: ['order.refunded'] } }), schema,
  );
  await space.publish('orders', events('stray', 3));
  await open('topics/NS/orders');
  await sees(page, "No subscription's filter matches 3 messages.");
  await tab(page, 'Subscribers').click();
  await column(page, 'Subscriptions', 'Subscription', ['refunds']);
  await tab(page, 'Partitions and tiers').click();
  await column(page, 'Tiers', 'Weight', ['10']);
  await column(page, 'Partitions', 'Tier', ['shared', 'gold']);
  await tab(page, 'Schemas').click();
  await sees(page, '"integer"');
  await tab(page, 'YAML').click();
  await sees(page, /kind: Topic.*kind: Schema/s);
});
