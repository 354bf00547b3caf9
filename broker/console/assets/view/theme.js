// Light or dark. The system decides until the user does.

const STORED = 'millrace-theme';

export function restoreTheme() {
  withStorage(storage => {
    const theme = storage.getItem(STORED);
    if (theme) document.documentElement.dataset.theme = theme;
  });
}

export function otherTheme() {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  return (document.documentElement.dataset.theme ?? system) === 'dark' ? 'light' : 'dark';
}

export function switchTheme() {
  const theme = otherTheme();
  document.documentElement.dataset.theme = theme;
  withStorage(storage => storage.setItem(STORED, theme));
}

/** @param {(storage: Storage) => void} use */
function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // The browser forbids storage, so the choice lasts until the page is reloaded.
  }
}
