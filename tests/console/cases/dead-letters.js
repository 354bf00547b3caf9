import assert from 'node:assert/strict';
import { events, subscription, topic } from '../support/broker.js';
import { button, cell, column, confirm, field, link, reads, row, search, sees, title } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

async function threeReasons(space) {
  await space.apply(topic('orders'), subscription('shipping', 'orders'));
  await space.deadLetters('orders', 'shipping', [...events('a', 3, { tenant: 'acme' }), ...events('g', 2, { tenant: 'globex' })], 'timeout');
  await space.deadLetters('orders', 'shipping', events('b', 3, { tenant: 'acme' }), 'timeout of the carrier');
  await space.deadLetters('orders', 'shipping', events('n', 1), '');
}

const remaining = async space => (await space.call('subscriptions/shipping/dead-letters')).messages.map(({ event }) => event.id).sort();

consoleTest('dead letters are grouped, and an action on a group reaches only that group', async ({ page, space, open }) => {
  await threeReasons(space);
  await open('dead-letters?namespace=NS');
  await link(page, 'shipping').click();
  await column(page, 'By reason', 'Count', ['5', '3', '1']);
  await column(page, 'By tenant', 'Tenant', ['acme', 'globex', 'no tenant']);
  await sees(cell(row(page, 'By reason', 'timeout'), 'Last'), /ago$/);

  await link(row(page, 'By tenant', 'acme'), 'acme').click();
  await column(page, 'By reason', 'Count', ['3', '3']);
  await button(row(page, 'By reason', 'timeout'), 'Purge…').click();
  await confirm(page, 'Purge 3 dead letters', 'Purged 3 dead letters.');
  assert.deepEqual(await remaining(space), ['b-0', 'b-1', 'b-2', 'g-0', 'g-1', 'n-0']);

  await link(page, 'Clear').click();
  await button(row(page, 'By tenant', 'globex'), 'Redrive…').click();
  await confirm(page, 'Redrive 2 dead letters', 'Redrove 2 dead letters.');
  assert.deepEqual((await space.receive('shipping', 2)).map(({ event }) => event.id).sort(), ['g-0', 'g-1']);
});

consoleTest('the groups without a tenant and without a reason do not stand for all', async ({ page, space, open }) => {
  await threeReasons(space);
  await space.deadLetters('orders', 'shipping', events('silent', 1, { tenant: 'acme' }), '');
  await open('subscriptions/NS/shipping/dead-letters');
  await button(row(page, 'By tenant', 'no tenant'), 'Purge…').click();
  await confirm(page, 'Purge 1 dead letter', 'Purged 1 dead letter.');
  await button(row(page, 'By reason', 'no reason given'), 'Redrive…').click();
  await confirm(page, 'Redrive 1 dead letter', 'Redrove 1 dead letter.');
  assert.equal((await remaining(space)).length, 8);
});

consoleTest('a selection, a search and all dead letters are each redriven or purged', async ({ page, space, open }) => {
  await threeReasons(space);
  await open('subscriptions/NS/shipping/dead-letters');
  await sees(page, '9 dead letters in all');
  assert.ok(await button(page, 'Purge selected…').isDisabled());
  await field(page, 'Select a-0').check();
  await field(page, 'Select g-1').check();
  await button(page, 'Redrive 2 selected…').click();
  await confirm(page, 'Redrive 2 dead letters', 'Redrove 2 dead letters.');
  assert.deepEqual(await remaining(space), ['a-1', 'a-2', 'b-0', 'b-1', 'b-2', 'g-0', 'n-0']);

  await search(page, { 'Reason contains': 'carrier' });
  await button(page, 'Purge these…').click();
  await confirm(page, 'Purge 3 dead letters', 'Purged 3 dead letters.');
  await sees(page, 'None matches this search');

  await search(page, { 'Reason contains': '', Id: 'a-1' });
  await column(page, 'Messages', 'Id', ['a-1']);
  assert.equal(await page.getByRole('button', { name: /^Purge (all|these)/ }).count(), 0);
  await field(page, 'Select this page').check();
  await button(page, 'Purge 1 selected…').click();
  await confirm(page, 'Purge 1 dead letter', 'Purged 1 dead letter.');

  await link(page, 'Clear').click();
  await button(page, 'Redrive all…').click();
  await confirm(page, 'Redrive 3 dead letters', 'Redrove 3 dead letters.');
  await sees(page, 'This subscription has given up on no message');
});

consoleTest('a dead letter is inspected and redriven, though its Queue has dropped the message', async ({ page, space, open }) => {
  await space.apply(topic('charges', { type: 'Queue' }), subscription('payments', 'charges'));
  await space.deadLetters('charges', 'payments', [{ id: 'charge', data: { total: 42 } }], 'card declined');
  await open('subscriptions/NS/payments/dead-letters');
  await link(page, 'charge').click();
  await title(page, 'charge');
  await sees(page.locator('.facts'), 'card declined');
  await reads(page.locator('pre'), '{\n  "total": 42\n}');
  await column(page, 'Where it stands', 'State', ['Dead letter']);
  await button(page, 'Redrive…').click();
  await confirm(page, 'Redrive 1 dead letter', 'Redrove 1 dead letter.');
  await sees(page, 'It has been redriven or purged.');
  await space.reaches('payments', { backlog: 1, deadLetters: 0 });
});
