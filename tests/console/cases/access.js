import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { generateKeyPairSync, sign } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { manifests, startBroker, startConsole, subscription, topic } from '../support/broker.js';
import { scratch } from '../support/processes.js';
import { column, link, sees } from '../support/screen.js';
import { consoleTest } from '../support/suite.js';

const ISSUER = 'https://issuer.invalid';
const file = name => join(scratch, name);

function writeCertificates() {
  const create = args => execFileSync('openssl', `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 ${args}`.split(' '), { cwd: scratch, stdio: 'pipe' });
  create('-subj /CN=ca -keyout ca.key -out ca.crt');
  create('-subj /CN=millrace -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1');
}

/** Writes an issuer's keys and a token of a ServiceAccount in `shop`. */
function writeToken() {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const claims = { iss: ISSUER, aud: 'millrace', sub: 'system:serviceaccount:shop:viewer', exp: Math.floor(Date.now() / 1000) + 3600 };
  const signed = [{ alg: 'EdDSA' }, claims].map(part => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.');
  const signature = sign(null, Buffer.from(signed), privateKey).toString('base64url');
  writeFileSync(file('keys.json'), JSON.stringify({ keys: [publicKey.export({ format: 'jwk' })] }));
  writeFileSync(file('token'), `${signed}.${signature}`);
  return signature;
}

consoleTest('someone with rights in one namespace sees that, is told about the rest, and gets no token', async ({ page, open }) => {
  writeCertificates();
  const signature = writeToken();
  const within = namespace => item => ({ ...item, metadata: { ...item.metadata, namespace } });
  writeFileSync(file('teams.yaml'), manifests([
    ...[topic('orders'), subscription('shipping', 'orders')].map(within('shop')),
    ...[topic('salaries'), subscription('payroll', 'salaries')].map(within('finance')),
  ]));
  const broker = await startBroker(
    '-f', file('teams.yaml'), '--ca-file', file('ca.crt'), '--cert-file', file('tls.crt'), '--key-file', file('tls.key'),
    '--token-issuer', ISSUER, '--token-keys', file('keys.json'),
  );
  const web = await startConsole(broker.url, '--ca-file', file('ca.crt'), '--token-file', file('token'));

  await open('', web);
  await column(page, 'Subscriptions', 'Subscription', ['shipping']);
  await link(page, 'Cluster').click();
  await sees(page.getByRole('alert'), 'You may not do this');
  await open('subscriptions/finance/payroll', web);
  await sees(page.getByRole('alert'), 'Switch to a namespace in which you have a role');

  for (const path of ['', 'session', 'cluster', 'v1/topics?allNamespaces=true', 'v1/namespaces/finance/topics/salaries']) {
    const response = await fetch(web.url + path);
    assert.ok(!(JSON.stringify([...response.headers]) + await response.text()).includes(signature), path);
  }
  await Promise.all([web.kill(), broker.kill()]);
});
