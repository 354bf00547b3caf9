// The console's entry point. A route opens a screen, which loads its data through `state/` and `api/`,
// and describes its page with `view/`. Any change of state redraws the whole page, and `view/dom.js` applies the difference.
import { parseRoute } from './routes.js';
import { openScreen } from './screens/open.js';
import { onRedraw, redraw } from './state/redraw.js';
import { Remote } from './state/remote.js';
import { loadSession, noteRoute } from './state/session.js';
import { closeDialog, dialogView } from './view/dialog.js';
import { h, render } from './view/dom.js';
import { header } from './view/header.js';
import { listenForShortcuts } from './view/shortcuts.js';
import { loaded } from './view/states.js';
import { visible } from './view/text.js';
import { restoreTheme } from './view/theme.js';
import { dropPassingToast, toastView } from './view/toast.js';

const root = /** @type {HTMLElement} */ (document.getElementById('app'));

/** @type {{route: import('./routes.js').Route, screen: import('./screens/open.js').Screen, lifetime: AbortController} | undefined} */
let current;

const started = new Remote(new AbortController().signal, async signal => {
  await loadSession(signal);
  addEventListener('hashchange', navigate);
  navigate();
  return true;
});

function navigate() {
  const previous = current;
  previous?.lifetime.abort();
  closeDialog();
  dropPassingToast();
  const route = parseRoute(location.hash);
  const lifetime = new AbortController();
  noteRoute(route);
  current = { route, lifetime, screen: openScreen(route, lifetime.signal) };
  document.title = `${visible(current.screen.title)} · Millrace`;
  draw();
  if (previous && previous.route.subject !== route.subject) {
    scrollTo(0, 0);
    focusMain();
  }
}

function focusMain() {
  document.querySelector('main')?.focus({ preventScroll: true });
}

function draw() {
  render(root, current
    ? [
      h('button.skip', { onclick: focusMain }, 'Skip to the content'),
      header(current.route, current.screen.live),
      h('main', { key: current.route.subject, tabindex: -1 }, current.screen.view()),
      toastView(),
      dialogView(),
    ]
    : h('main', loaded(started, () => null)));
}

restoreTheme();
listenForShortcuts();
onRedraw(draw);
// Keeps ages such as "3 min ago" true.
setInterval(() => document.hidden || redraw(), 1000);
draw();
