import assert from 'node:assert/strict';
import { events, resource, subscription, topic } from '../support/broker.js';
import { button, cell, column, confirm, dialog, field, figure, link, reads, region, row, rows, sees, tab } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

async function threeTenants(space) {
  await space.apply(topic('orders'), subscription('shipping', 'orders'));
  await space.publish('orders', [...events('a', 3, { tenant: 'acme' }), ...events('h', 5, { tenant: 'hooli' }), ...events('n', 2)]);
  await space.reaches('shipping', { backlog: 10 });
}

consoleTest('a tenant is paused and resumed', async ({ page, space, open }) => {
  await threeTenants(space);
  await open('subscriptions/NS/shipping');
  await column(page, 'Tenants', 'Tenant', ['hooli', 'acme', 'no tenant']);
  await column(page, 'Tenants', 'Backlog', ['5', '3', '2']);

  await button(row(page, 'Tenants', 'hooli'), 'Pause…').click();
  await confirm(page, 'Pause', 'Paused hooli, with 5 messages in its backlog.');
  await sees(page, 'Delivery is paused for 1 tenant.');
  assert.ok((await space.receive('shipping', 5)).every(({ event }) => event.tenant !== 'hooli'));

  await button(row(page, 'Tenants', 'hooli'), 'Resume…').click();
  await confirm(page, 'Resume', 'Resumed hooli');
  assert.ok((await space.receive('shipping', 5)).every(({ event }) => event.tenant === 'hooli'));
});

consoleTest("skipping asks with the present count, and takes only that tenant's backlog", async ({ page, space, open }) => {
  await threeTenants(space);
  await open('subscriptions/NS/shipping');
  await button(row(page, 'Tenants', 'no tenant'), 'Skip…').click();
  await sees(dialog(page), 'Skip 2 messages?');
  await button(dialog(page), 'Cancel').click();
  await space.publish('orders', events('more', 2));
  await space.reaches('shipping', { backlog: 12 });

  await button(row(page, 'Tenants', 'no tenant'), 'Skip…').click();
  await confirm(page, 'Skip 4 messages', 'Skipped 4 messages.');
  await column(page, 'Tenants', 'Tenant', ['hooli', 'acme']);
  await sees(figure(page, 'Removed'), '4 by skip');

  await field(page, 'Find a tenant').fill('acme');
  await page.keyboard.press('Enter');
  await column(page, 'Tenants', 'Tenant', ['acme']);
});

consoleTest('a seek is previewed, and an edit takes the preview back', async ({ page, space, open }) => {
  await threeTenants(space);
  await open('subscriptions/NS/shipping');
  const preview = async text => {
    await button(dialog(page), 'Preview').click();
    await sees(dialog(page), text);
  };

  await button(page, 'Seek…').click();
  await field(dialog(page), 'An offset in one partition').check();
  await field(dialog(page), 'Partition').fill('0');
  await field(dialog(page), 'Offset').fill('4');
  await preview(/This skips (up to )?4 messages and repeats 0 messages/);
  await field(dialog(page), 'The end').check();
  await preview(/This skips (up to )?10 messages/);
  assert.equal((await space.status('shipping')).backlog, 10);
  await confirm(page, /^Skip (up to )?10 messages and repeat /, 'has moved');
  await sees(page, 'No tenant has a backlog');

  await button(page, 'Seek…').click();
  await field(dialog(page), 'Time').fill('yesterday');
  await preview('The request was refused');
  await field(dialog(page), 'Time').fill('-1h30m');
  await preview(/repeats (up to )?10 messages/);
  await confirm(page, /^Skip 0 messages and repeat /, 'has moved');
  await reads(figure(page, 'Backlog').locator('.value'), '10');
});

consoleTest('a stuck key shows its reason and the messages behind it, and can be given up', async ({ page, space, open }) => {
  await space.apply(topic('orders'), subscription('shipping', 'orders'));
  await space.failing('orders', 'shipping', [{ id: 'first', tenant: 'acme', partitionkey: 'order-1' }], 'carrier down');
  await space.publish('orders', [{ id: 'second', tenant: 'acme', partitionkey: 'order-1' }]);
  await space.reaches('shipping', { backlog: 2 });
  await open('subscriptions/NS/shipping');
  await column(page, 'Stuck keys', 'Reason', ['carrier down']);
  await link(rows(page, 'Stuck keys'), 'order-1').click();
  await column(page, 'Messages', 'State', ['Backing off', 'Behind its key']);

  await tab(page, 'Failing').click();
  await button(row(page, 'By reason', 'carrier down'), 'Give up…').click();
  await confirm(page, 'Give up 1 failing message', 'Gave up 1 failing message.');
  await sees(page, 'No failing messages');
  assert.equal((await space.receive('shipping', 1))[0].event.id, 'second');
});

consoleTest('a subscription shows which workers are missing, and its YAML', async ({ page, space, open }) => {
  await space.apply(
    topic('orders', { tiers: [{ name: 'gold', tenants: ['acme'] }] }), subscription('shipping', 'orders'),
    resource('ConsumerGroup', 'express', { subscriptionRef: { name: 'shipping' }, tier: 'gold', handler: { port: 8080, path: '/events' } }),
  );
  await space.publish('orders', [...events('a', 2, { tenant: 'acme' }), ...events('h', 1, { tenant: 'hooli' })]);
  await space.receive('shipping', 1);
  await open('subscriptions/NS/shipping');
  await sees(page, 'No worker of the tier gold is asking for 2 waiting messages.');
  await reads(cell(row(page, 'Workers', 'All other tenants'), 'State'), 'Working');
  await reads(cell(row(page, 'Workers', 'Tier gold'), 'Groups'), 'express :8080/events');
  await cell(row(page, 'Tenants', 'acme'), 'Backlog').getByRole('link').click();
  await column(page, 'Messages', 'State', ['No worker', 'No worker']);
  await page.goBack();
  await link(region(page, 'Workers'), 'express').click();
  await sees(page, /kind: Subscription.*kind: ConsumerGroup/s);
});
