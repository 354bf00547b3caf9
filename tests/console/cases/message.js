import assert from 'node:assert/strict';
import { readFile } from 'node:fs/promises';
import { subscription, topic } from '../support/broker.js';
import { cell, column, link, reads, region, row, sees, title } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

const publishBytes = (space, id, contentType, bytes) => space.call('topics/orders/messages', bytes, { 'ce-id': id, 'content-type': contentType });

consoleTest('a message says where it stands in each subscription, and leads to what holds it up', async ({ page, space, open }) => {
  await space.apply(
    topic('orders'), subscription('done', 'orders', { delivery: 'Competing' }), subscription('stuck', 'orders'),
    subscription('other', 'orders', { filter: { types: ['order.paid'] } }), subscription('paused', 'orders', { paused: true }),
  );
  await space.publish('orders', ['first', 'second'].map(id => ({ id, partitionkey: 'order-1', tenant: 'acme', region: 'north' })));
  await space.settle('done', 2, 'ack');
  await space.settle('stuck', 1, 'nack', { reason: 'carrier down', delay: '10m' });
  const state = name => cell(row(page, 'Where it stands', name), 'State');

  await open('topics/NS/orders/messages/0/1');
  await title(page, 'second');
  await sees(region(page, 'Attributes'), 'north');
  await sees(page, 'It has no data');
  for (const [name, expected] of Object.entries({ done: 'Settled', other: 'Filtered out', paused: 'Paused', stuck: 'Behind its key' })) {
    await reads(state(name), expected);
  }
  await link(page, 'Open first').click();
  await reads(state('stuck'), 'Backing off');
  await link(page, 'Open the failure').click();
  await sees(page.locator('.facts'), 'carrier down');
  await link(region(page, 'Attributes'), 'order-1').click();
  await column(page, 'Messages', 'Id', ['second', 'first']);

  await open('topics/NS/orders/messages/0/99');
  await title(page, 'The message is not there');
});

consoleTest('data is shown as JSON, text or hex without rounding', async ({ page, space, open }) => {
  await space.apply(topic('orders'));
  const json = '{"n":12345678901234567890.10,"n":[],"data":"\\u00e9"}';
  await publishBytes(space, 'json', 'application/json', Buffer.from(json));
  await open('topics/NS/orders/messages/0/0');
  await reads(page.locator('pre'), '{\n  "n": 12345678901234567890.10,\n  "n": [],\n  "data": "\\u00e9"\n}');
  await link(page, 'Text').click();
  await reads(page.locator('pre'), json);
  await link(page, 'Hex').click();
  await page.reload();
  await sees(page.locator('pre'), '000000 7b 22 6e 22 3a 31 32');
});

consoleTest('a download has exactly the bytes that were published', async ({ page, space, open }) => {
  await space.apply(topic('orders'));
  const samples = [
    ['application/json', Buffer.from('{ "b" : 1e3,\r\n\t"a": ["}\\\\", "\\",\\"data\\":", {"data": 9007199254740993}], "é": "\\ud83d\\ude00" }')],
    ['application/json', Buffer.from('"just a string"')],
    ['application/json', Buffer.from('null')],
    ['application/json', Buffer.from('\ufeff{"spaced": true}\n')],
    ['text/html', Buffer.from('<script>alert(1)</script>\r\n')],
    ['application/octet-stream', Buffer.from(Array.from({ length: 200_000 }, (_, index) => index % 256))],
  ];
  await open('topics/NS/orders');
  for (const [offset, [contentType, bytes]] of samples.entries()) {
    await publishBytes(space, `sample-${offset}`, contentType, bytes);
    await page.evaluate(hash => location.hash = hash, `#/topics/${space.name}/orders/messages/0/${offset}`);
    await title(page, `sample-${offset}`);
    const [download] = await Promise.all([page.waitForEvent('download'), page.getByRole('button', { name: 'Download' }).click()]);
    assert.ok(bytes.equals(await readFile(await download.path())), `sample ${offset} differs`);
  }
  await sees(page, 'These are the first 64.0 KiB');
});
