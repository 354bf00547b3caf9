import assert from 'node:assert/strict';
import { request } from 'node:http';
import { events, startConsole, subscription, topic } from '../support/broker.js';
import { button, dialog, sees, tab } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

/** `fetch` would not send a `Host` of the caller's choice. */
const statusOf = (url, headers, body) => new Promise((resolve, reject) => {
  request(url, { method: body ? 'POST' : 'GET', headers: { ...(body && { 'content-type': 'application/json' }), ...headers } }, response => {
    response.resume();
    resolve(response.statusCode);
  }).on('error', reject).end(body && JSON.stringify(body));
});

async function oneDeadLetter(space) {
  await space.apply(topic('orders'), subscription('shipping', 'orders'));
  await space.deadLetters('orders', 'shipping', events('dead', 1), 'no address');
  return `v1/namespaces/${space.name}/subscriptions/shipping`;
}

consoleTest('the console serves nothing without its secret', async ({ web }) => {
  const { origin, pathname } = new URL(web.url);
  const almost = pathname.slice(0, -2) + (pathname.at(-2) === 'a' ? 'b/' : 'a/');
  for (const path of ['', 'session', 'assets/app.js', 'v1/topics']) {
    assert.equal(await statusOf(web.url + path), 200, path);
    for (const prefix of ['/', almost]) assert.ok([403, 404].includes(await statusOf(origin + prefix + path)), prefix + path);
  }
});

consoleTest("the console refuses another site's Origin and Host, and the broker refuses any page", async ({ space, web, broker }) => {
  const purge = `${web.url}${await oneDeadLetter(space)}/dead-letters/purge`;
  const { origin, port } = new URL(web.url);
  for (const headers of [{ origin: 'https://example.com' }, { origin: 'null' }, { origin: broker.url }, { host: `example.com:${port}` }]) {
    assert.equal(await statusOf(`${web.url}session`, headers), 403, JSON.stringify(headers));
    assert.equal(await statusOf(purge, { origin, ...headers }, { all: true }), 403, JSON.stringify(headers));
  }
  assert.equal((await space.status('shipping')).deadLetters, 1);
  assert.equal(await statusOf(`${broker.url}/v1/topics`, { origin }), 403);
  assert.equal(await statusOf(purge, { origin }, { all: true }), 200);
});

consoleTest('the page comes with a policy that allows only its own files', async ({ web }) => {
  const policy = (await fetch(web.url)).headers.get('content-security-policy').split('; ');
  for (const directive of ["default-src 'none'", "script-src 'self'", "connect-src 'self'", "frame-ancestors 'none'", "require-trusted-types-for 'script'"]) {
    assert.ok(policy.includes(directive), directive);
  }
});

consoleTest('a read-only console offers no change, and its server refuses each', async ({ page, space, open, broker }) => {
  const [shipping, readOnly] = await Promise.all([oneDeadLetter(space), startConsole(broker.url, '--read-only')]);
  await space.publish('orders', events('waiting', 1));
  await open('subscriptions/NS/shipping', readOnly);
  await sees(page, 'Read-only');
  for (const name of ['Pause…', 'Skip…']) assert.ok(await button(page, name).isDisabled(), name);
  await button(page, 'Seek…').click();
  await button(dialog(page), 'Preview').click();
  await sees(dialog(page), 'This skips');
  assert.equal(await dialog(page).getByRole('button', { name: /^Skip/ }).count(), 0);
  await page.keyboard.press('Escape');
  await tab(page, 'Dead letters').click();
  assert.ok(await button(page, 'Purge all…').isDisabled());

  const orders = `v1/namespaces/${space.name}/topics/orders`;
  const changes = [
    [`${orders}/messages`, {}], [`${orders}/delayed/cancel`, { all: true }], [`${shipping}/seek`, { to: 'latest' }],
    ...['pause', 'resume', 'skip'].map(action => [`${shipping}/tenants/${action}`, { tenant: '' }]),
    ...['dead-letters/redrive', 'dead-letters/purge', 'failing/dead-letter'].map(action => [`${shipping}/${action}`, { all: true }]),
  ];
  for (const [path, body] of changes) assert.equal(await statusOf(readOnly.url + path, { origin: new URL(readOnly.url).origin }, body), 403, path);
  await space.reaches('shipping', { backlog: 1, deadLetters: 1 });
  await readOnly.kill();
});
