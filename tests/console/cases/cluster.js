import { join } from 'node:path';
import { Namespace, ready, startConsole, subscription, topic } from '../support/broker.js';
import { scratch, start } from '../support/processes.js';
import { cell, column, link, reads, row, sees, title } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

const serve = (folder, address, ...args) => start(['serve', '--data-dir', join(scratch, folder), '--listen', address, ...args], 'listening on');

let nextPort = 21_000;

/** For brokers that must be told their addresses. The ports are below the ephemeral ones, and on Linux the host is this process's own. */
function freeAddresses(count) {
  const host = process.platform === 'linux' ? `127.${100 + (process.pid >> 16)}.${(process.pid >> 8) & 255}.${process.pid & 255}` : '127.0.0.1';
  return Array.from({ length: count }, () => `${host}:${nextPort++}`);
}

consoleTest('the cluster lists its brokers, and the overview reports one that is down', async ({ page, open }) => {
  const peers = freeAddresses(3);
  const brokers = await Promise.all(peers.map((peer, index) => serve(`node-${index}`, '127.0.0.1:0', '--peer-listen', peer, '--peers', peers.join(), '--zone', `zone-${index}`)));
  await Promise.all(brokers.map(ready));
  const [web] = await Promise.all([startConsole(brokers[0].url), new Namespace(brokers[0], 'default').apply(topic('orders'))]);
  await open('cluster', web);
  await title(page, '3 of 3 brokers are running');
  await sees(cell(row(page, 'Brokers', 'zone-0'), 'Room on disk'), /iB$/);
  await sees(cell(row(page, 'Brokers', 'zone-0'), 'Release'), /^\d+\.\d+/);

  await brokers[2].kill();
  await reads(cell(row(page, 'Brokers', 'zone-2'), 'State'), 'down');
  await link(page, 'Overview').click();
  await sees(page, `${new URL(brokers[2].url).host} is out of touch`);
  await Promise.all([web, ...brokers].map(server => server.kill()));
});

consoleTest('an outage of the broker is reported and recovered from, and the end of the console is reported', async ({ page, open }) => {
  const [address] = freeAddresses(1);
  let broker = await serve('restarted', address);
  await ready(broker);
  const [web] = await Promise.all([startConsole(broker.url), new Namespace(broker, 'default').apply(topic('orders'), subscription('shipping', 'orders'))]);
  await open('', web);
  await title(page, 'Nothing needs attention');

  await broker.kill();
  await link(page, 'Overview').click();
  await sees(page.getByRole('alert'), /The brokers are (slow or down|unavailable)/);
  await title(page, 'The present state is unknown');
  await column(page, 'Subscriptions', 'Subscription', ['shipping']);
  broker = await serve('restarted', address);
  await title(page, 'Nothing needs attention');

  await web.kill();
  await link(page, 'Cluster').click();
  await sees(page.getByRole('alert'), 'The console has stopped');
  await broker.kill();
});
