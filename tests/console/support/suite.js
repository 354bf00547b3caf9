// Gives the tests one broker, one console and one browser, and each a namespace of its own.
import { after, before, describe, test } from 'node:test';
import { Namespace, ready, startBroker, startConsole } from './broker.js';
import { launchBrowser, missingTool, watchedPage } from './browser.js';
import { killAll } from './processes.js';
import { title } from './screen.js';

/** Tests mostly wait, for a poll or a broker, so several run at once, each in one of this many pages. */
const PAGES = 2;

const cases = [];

/** The body gets `open(path)`, which goes to a view. In the path, NS stands for the test's namespace. */
export const consoleTest = (name, body) => cases.push({ name, body });

export function runConsoleTests() {
  const skip = missingTool();
  if (skip && process.env.CI === 'true') throw new Error(skip);

  describe('the console', { skip, concurrency: PAGES }, () => {
    let broker, web, browser, idlePages;
    before(async () => {
      [broker, browser] = await Promise.all([startBroker(), launchBrowser()]);
      await ready(broker);
      [web, ...idlePages] = await Promise.all([startConsole(broker.url), ...Array.from({ length: PAGES }, () => watchedPage(browser))]);
    });
    after(() => Promise.all([browser?.close(), killAll()]));

    for (const [index, { name, body }] of cases.entries()) {
      test(name, async t => {
        const watched = idlePages.pop();
        try {
          await runCase(t, body, watched, { broker, web, space: new Namespace(broker, `team-${100 + index}`) });
        } finally {
          idlePages.push(watched);
        }
      });
    }
  });
}

async function runCase(t, body, { page, check }, { broker, web, space }) {
  const open = (path, server = web) => page.goto(`${server.url}#/${path.replaceAll('NS', space.name)}`);
  try {
    await body({ page, space, open, broker, web });
    check();
  } catch (error) {
    t.diagnostic(`${page.url()} shows:\n${(await page.locator('body').innerText()).slice(0, 3000)}`);
    check();
    throw error;
  } finally {
    // Loading the page anew for each test would double their time.
    if (page.url() === 'about:blank') await open('nowhere');
    else await page.evaluate(() => location.hash = '#/nowhere');
    await title(page, 'There is no such page');
  }
}
