// Headless Chromium, and pages that fail their test on a script error, a policy violation or a request elsewhere.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { requireTool } from '../tools.js';
import { PATIENCE_MS } from './processes.js';

export const onPath = program => process.env.PATH.split(delimiter).map(folder => join(folder, program)).find(existsSync);

/** Why no test can run, if so. */
export function missingTool() {
  if (!process.env.MILLRACE_BIN) return 'MILLRACE_BIN does not name the millrace binary; `make test-console` sets it';
  const missing = ['chromium', 'openssl'].find(program => !onPath(program));
  if (missing) return `${missing} is not on PATH; run scripts/setup console`;
  try {
    requireTool.resolve('playwright-core');
    return false;
  } catch {
    return 'playwright-core is not installed; run scripts/setup console';
  }
}

export const launchBrowser = () => requireTool('playwright-core').chromium.launch({
  executablePath: onPath('chromium'),
  // The last keeps the browser's own services from looking up any host.
  args: ['--disable-gpu', '--disable-quic', '--no-proxy-server', '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'],
});

/** A page whose `check()` fails if anything has gone wrong in it since the last check. */
export async function watchedPage(browser, options) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 900 }, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  const page = await context.newPage();
  const faults = [];
  await page.addInitScript(() => addEventListener('securitypolicyviolation', event => console.error(`violates ${event.violatedDirective}`)));
  page.on('pageerror', error => faults.push(error.stack));
  page.on('dialog', dialog => {
    faults.push(`a script opened a dialog: ${dialog.message()}`);
    void dialog.dismiss();
  });
  page.on('request', request => /^(blob:)?http:\/\/127\.0\.0\.1:/.test(request.url()) || faults.push(`a request to ${request.url()}`));
  page.on('console', message => {
    // The browser logs every failed request, and tests cause some on purpose. A missing file is never one of those.
    const isMissingFile = message.location().url.includes('/assets/') && message.text().includes('status of');
    const isExpected = message.text().startsWith('Failed to load resource') && !isMissingFile;
    if (message.type() === 'error' && !isExpected) faults.push(`${message.text()} at ${message.location().url}`);
  });
  return { page, check: () => assert.deepEqual(faults.splice(0), []) };
}
