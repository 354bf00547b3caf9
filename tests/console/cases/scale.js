import assert from 'node:assert/strict';
import { Namespace, events, ready, startBroker, startConsole, subscription, topic } from '../support/broker.js';
import { button, cell, column, confirm, field, hasRows, reads, region, rows, sees } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

/** The page stays quick because it holds few elements, however many things there are. */
const assertSmall = async page => assert.ok(await page.locator('*').count() < 3000);

consoleTest('a thousand subscriptions are shown a page at a time', async ({ page, open }) => {
  // On a broker of its own, which would slow the lists of all namespaces in other tests.
  const broker = await startBroker();
  await ready(broker);
  const all = Array.from({ length: 1000 }, (_, index) => subscription(`reader-${String(index).padStart(3, '0')}`, `topic-${index % 10}`, { paused: index === 777 }));
  const topics = Array.from({ length: 10 }, (_, index) => topic(`topic-${index}`));
  const [web] = await Promise.all([startConsole(broker.url), new Namespace(broker, 'default').apply(...topics, ...all)]);
  await open('', web);
  await sees(page, '1–25 of 1,000');
  await reads(cell(rows(page, 'Subscriptions').first(), 'Subscription'), 'reader-777');
  await assertSmall(page);
  await button(region(page, 'Subscriptions'), 'Next').click();
  await sees(page, '26–50 of 1,000');
  await field(page, 'Filter by name').fill('reader-999');
  await column(page, 'Subscriptions', 'Subscription', ['reader-999']);
  await Promise.all([web.kill(), broker.kill()]);
});

consoleTest('thousands of dead letters are shown a page at a time, searched to the end, and purged at once', async ({ page, space, open }) => {
  await space.apply(topic('orders'), subscription('shipping', 'orders'));
  for (const tenant of ['a', 'b', 'c']) await space.deadLetters('orders', 'shipping', events(tenant, 1000, { tenant }), 'timeout');
  await space.deadLetters('orders', 'shipping', events('rare', 1), 'no address');
  await open('subscriptions/NS/shipping/dead-letters');
  await column(page, 'By reason', 'Count', ['3,000', '1']);
  await hasRows(page, 'Messages', 50);
  await assertSmall(page);
  await button(page, 'Next').click();
  await reads(cell(rows(page, 'Messages').first(), 'Id'), 'a-50');

  await rows(page, 'By reason').getByRole('link', { name: 'no address' }).click();
  await column(page, 'Messages', 'Id', ['rare-0']);
  await page.goBack();
  await button(page, 'Purge all…').click();
  await confirm(page, 'Purge 3,001 dead letters', 'Purged 3,001 dead letters.');
});
