// What a user sees and does, by role and by name. Every check waits for its condition.
import assert from 'node:assert/strict';
import { isDeepStrictEqual } from 'node:util';
import { until } from './processes.js';

export const button = (within, name) => within.getByRole('button', { name, exact: true });
export const link = (within, name) => within.getByRole('link', { name, exact: true });
export const field = (within, name) => within.getByLabel(name, { exact: true });
export const region = (page, name) => page.getByRole('region', { name, exact: true });
export const tab = (page, name) => page.getByRole('navigation', { name: 'Views' }).getByRole('link', { name });
export const dialog = page => page.getByRole('dialog');
export const rows = (page, table) => page.locator(`table[aria-label="${table}"] tbody tr`);
export const row = (page, table, text) => rows(page, table).filter({ has: page.getByText(text, { exact: true }) });
export const cell = (tableRows, title) => tableRows.locator(`td[data-title="${title}"]`);
export const figure = (page, label) => page.locator('.figure').filter({ hasText: label });

// Playwright's own waits soon slow down to two looks a second.
export const sees = (within, text) => until(`the page shows ${text}`, () => within.getByText(text).filter({ visible: true }).count());
export const gone = locator => until(`${locator} is gone`, async () => await locator.count() === 0);

/** Waits until the elements have exactly these texts. */
export async function reads(locator, ...expected) {
  let texts;
  await until('the texts match', async () => isDeepStrictEqual(texts = (await locator.allTextContents()).map(text => text.trim()), expected))
    .catch(error => {
      assert.deepEqual(texts, expected);
      throw error;
    });
}

export const column = (page, table, title, expected) => reads(cell(rows(page, table), title), ...expected);
export const title = (page, text) => reads(page.locator('h1'), text);
export const hasRows = (page, table, count) => until(`${table} has ${count} rows`, async () => await rows(page, table).count() === count);

/** Presses the dialog's button, and waits for the outcome. */
export async function confirm(page, label, outcome) {
  await button(dialog(page), label).click();
  await gone(dialog(page));
  await sees(page.getByRole('status', { name: 'Outcome' }), outcome);
}

/** Fills a search form, and waits until the URL has changed. */
export async function search(page, values) {
  const before = page.url();
  const form = page.locator('form.filters');
  for (const [label, value] of Object.entries(values)) await field(form, label).fill(value);
  await button(form, 'Search').click();
  await page.waitForURL(url => url.href !== before);
}
