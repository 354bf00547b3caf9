import assert from 'node:assert/strict';
import { Namespace, events, resource, subscription, topic } from '../support/broker.js';
import { button, cell, column, dialog, field, figure, gone, link, reads, region, row, sees, title } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

/** `shipping` has a failing message and two dead letters, and `audit` has nothing to do. */
async function shop(space) {
  await space.apply(
    topic('orders'), topic('logins'), subscription('audit', 'logins'), subscription('shipping', 'orders'),
    resource('ConsumerGroup', 'packers', { subscriptionRef: { name: 'shipping' } }),
  );
  await space.deadLetters('orders', 'shipping', events('dead', 2, { tenant: 'acme' }), 'no address');
  await space.failing('orders', 'shipping', events('stuck', 1, { tenant: 'acme' }), 'carrier down');
}

consoleTest('the overview says what is wrong first, and leads to the messages', async ({ page, space, open }) => {
  await shop(space);
  await open('?namespace=NS');
  await title(page, '1 subscription needs attention');
  await column(page, 'Subscriptions', 'Subscription', ['shipping', 'audit']);
  await column(page, 'Subscriptions', 'State', ['Failing', 'Healthy']);
  await reads(region(page, 'Flow').locator('.node strong'), 'logins', 'audit', 'orders', 'shipping', 'packers');

  await region(page, 'Needs attention').getByRole('link', { name: '1 message failed' }).click();
  await column(page, 'Messages', 'Reason', ['carrier down']);
  await page.goBack();
  await cell(row(page, 'Subscriptions', 'shipping'), 'Dead letters').getByRole('link').click();
  await column(page, 'Messages', 'Id', ['dead-0', 'dead-1']);
});

consoleTest('the overview follows a growing backlog without losing the focus', async ({ page, space, open }) => {
  await space.apply(topic('orders'), topic('logins'), subscription('audit', 'logins'), subscription('shipping', 'orders'));
  await open('?namespace=NS');
  await title(page, 'Nothing needs attention');
  const focused = link(region(page, 'Subscriptions'), 'shipping');
  await focused.focus();

  await space.publish('orders', events('order', 7));
  await reads(figure(page, 'Backlog').locator('.value'), '7');
  await column(page, 'Subscriptions', 'State', ['No worker', 'Healthy']);
  assert.ok(await focused.evaluate(element => element === document.activeElement));
  assert.match(await figure(page, 'Backlog').locator('.line').getAttribute('d'), /^M[\d.]+,29\.0L.*100\.0,3\.0$/);
});

consoleTest('the namespace and the filter are part of the URL', async ({ page, space, open, broker }) => {
  const other = new Namespace(broker, `${space.name}-other`);
  await Promise.all([
    space.apply(topic('orders'), subscription('shipping', 'orders'), subscription('billing', 'orders')),
    other.apply(topic('parcels'), subscription('tracking', 'parcels')),
  ]);
  await open('?namespace=NS');
  await field(page, 'Filter by name').fill('bill');
  await column(page, 'Subscriptions', 'Subscription', ['billing']);
  await page.reload();
  await column(page, 'Subscriptions', 'Subscription', ['billing']);
  await field(page, 'Filter by name').fill('');

  await field(page, 'Namespace').selectOption(other.name);
  await column(page, 'Subscriptions', 'Subscription', ['tracking']);
  await field(page, 'Namespace').selectOption('All namespaces');
  await sees(page.locator('.kicker'), 'All namespaces');
  await field(page, 'Filter by name').fill(space.name);
  await column(page, 'Topics', 'Topic', [`${space.name}/orders`, `${other.name}/parcels`]);
});

consoleTest('a search finds names, and messages that are stored, delayed or dead', async ({ page, space, open }) => {
  await shop(space);
  await space.publish('logins', [{ id: 'later', partitionkey: 'key-dead-1' }], '?delay=1h');
  await open('?namespace=NS');
  const find = async text => {
    await field(page, 'Find a name, message id or key').fill(text);
    await page.keyboard.press('Enter');
    await title(page, text);
  };
  await find('pack');
  await column(page, 'Subscriptions', 'Subscription', ['shipping']);
  await find('dead-1');
  await column(page, 'Messages', 'Found in', ['Topic orders', 'Dead letters of shipping']);
  await find('key-dead-1');
  await sees(page, 'No message has this id');
  await link(page, 'By key').click();
  await column(page, 'Messages', 'Id', ['dead-1', 'later', 'dead-1']);
});

consoleTest('an empty namespace, a missing resource and a wrong URL each say what to do', async ({ page, open }) => {
  await open('?namespace=NS');
  await sees(page, 'millrace apply -f FILE');
  await link(page, 'Dead letters').click();
  await title(page, 'No dead letters');
  await open('subscriptions/NS/absent');
  await sees(page.getByRole('alert'), 'It may have been deleted');
  await open('topics/../%E0%A4%A');
  await title(page, 'There is no such page');
});

consoleTest('the keyboard alone reaches a dead letter, and Enter alone destroys nothing', async ({ page, space, open }) => {
  await shop(space);
  await open('?namespace=NS');
  await title(page, '1 subscription needs attention');
  async function tabTo(target) {
    const element = await target.elementHandle();
    for (let presses = 0; !await element.evaluate(node => node === document.activeElement); presses += 1) {
      assert.ok(presses < 30, 'Tab does not reach it');
      await page.keyboard.press('Tab');
    }
  }

  await page.keyboard.press('?');
  await sees(dialog(page), 'Next row');
  await page.keyboard.press('Escape');
  await gone(dialog(page));
  await page.keyboard.press('d');
  await title(page, '2 dead letters in 1 subscription');
  await page.keyboard.press('j');
  await page.keyboard.press('Enter');
  await tabTo(button(page, 'Purge all…'));
  await page.keyboard.press('Enter');
  await button(dialog(page), 'Purge 2 dead letters').waitFor();
  await page.keyboard.press('Enter');
  await gone(dialog(page));
  await reads(page.locator(':focus'), 'Purge all…');
  assert.equal((await space.status('shipping')).deadLetters, 2);

  await page.keyboard.press('/');
  await page.keyboard.type('dead-0\n');
  await column(page, 'Messages', 'Id', ['dead-0', 'dead-0']);
});

consoleTest('the theme follows the system until it is switched', async ({ page, open }) => {
  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.documentElement).backgroundColor)) < 128);
  await open('cluster');
  assert.equal(await isDark(), false);
  await page.emulateMedia({ colorScheme: 'dark' });
  assert.equal(await isDark(), true);
  await button(page, 'Switch to the light theme').click();
  await page.reload();
  await button(page, 'Switch to the dark theme').waitFor();
  assert.equal(await isDark(), false);
});
