import assert from 'node:assert/strict';
import { subscription, topic } from '../support/broker.js';
import { button, cell, column, confirm, dialog, gone, hasRows, link, rows, search, sees, tab } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

const MARKUP = '"><img src=x onerror=alert(1)><script>alert(2)</script>';
const AWKWARD = `${MARKUP} \u202egnp.exe\u200b #?&=%zz+/../${'W'.repeat(200)}`;
const SHOWN = AWKWARD.replace('\u202e', '⟨U+202E⟩').replace('\u200b', '⟨U+200B⟩');

async function awkwardShop(space) {
  const event = id => ({ id: id + AWKWARD, type: AWKWARD, tenant: AWKWARD, partitionkey: id + AWKWARD, dataschema: 'javascript:alert(3)', data: { [AWKWARD]: AWKWARD } });
  await space.apply(topic('orders'), subscription('shipping', 'orders'));
  await space.deadLetters('orders', 'shipping', [event('dead')], `${AWKWARD}\u001b[31m\n\u0000`);
  await space.deadLetters('orders', 'shipping', [{ id: 'plain', tenant: 'acme' }], 'plain');
  await space.failing('orders', 'shipping', [event('stuck')], AWKWARD);
  await space.publish('orders', [event('later')], '?delay=1h');
}

/** Fails if text has become markup, hides or reorders anything, or makes the page wider than its window. */
async function assertHarmless(page) {
  assert.deepEqual(await page.evaluate(() => ({
    injected: document.querySelectorAll('main img, dialog img, body script, a[href]:not([href^="#/"])').length,
    hidden: (document.title + document.body.textContent).match(/(?![\t\n])[\p{Cc}\p{Cf}]/gu),
    overflow: Math.max(0, document.documentElement.scrollWidth - innerWidth),
  })), { injected: 0, hidden: null, overflow: 0 }, page.url());
}

consoleTest('hostile text stays text on every screen, and all fit a narrow window', async ({ page, space, open }) => {
  await awkwardShop(space);
  const views = [
    ['?namespace=NS', 'Flow'], ['cluster', 'Brokers'], ['dead-letters?namespace=NS', 'shipping'],
    ...[
      'topics/NS/orders', 'topics/NS/orders/delayed', 'topics/NS/orders/messages/0/2', 'subscriptions/NS/shipping',
      'subscriptions/NS/shipping/backlog', 'subscriptions/NS/shipping/failing', 'subscriptions/NS/shipping/dead-letters',
      `search?namespace=NS&q=${encodeURIComponent(`dead${AWKWARD}`)}`,
    ].map(path => [path, SHOWN]),
  ];
  await open('cluster');
  for (const [path, text] of views) {
    await page.evaluate(hash => new Promise(resolve => {
      addEventListener('hashchange', resolve, { once: true });
      location.hash = hash;
    }), `#/${path.replace('NS', space.name)}`);
    await sees(page.locator('main'), text);
    await gone(page.locator('.loading'));
    for (const width of [360, 1280]) {
      await page.setViewportSize({ width, height: 900 });
      await assertHarmless(page);
    }
  }
});

consoleTest('links and actions carry hostile text unchanged', async ({ page, space, open }) => {
  await awkwardShop(space);
  await open('subscriptions/NS/shipping');
  await button(rows(page, 'Tenants').filter({ hasText: MARKUP }), 'Pause…').click();
  await sees(dialog(page), SHOWN);
  await assertHarmless(page);
  await confirm(page, 'Pause', SHOWN);
  await space.reaches('shipping', { pausedTenants: [AWKWARD] });

  await tab(page, 'Dead letters').click();
  await link(page, `dead${SHOWN}`).click();
  await sees(page.locator('.facts'), '⟨U+001B⟩[31m');
  await assertHarmless(page);
  await page.goBack();
  await cell(rows(page, 'By reason').filter({ hasText: MARKUP }), 'Count').getByRole('link').click();
  await hasRows(page, 'Messages', 1);
  await search(page, { 'Reason contains': '#?&=%zz+' });
  await page.reload();
  await button(page, 'Purge these…').click();
  await confirm(page, 'Purge 1 dead letter', 'Purged 1 dead letter.');
  await link(page, 'Clear').click();
  await column(page, 'Messages', 'Id', ['plain']);
});
