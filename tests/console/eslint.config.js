// Paths are relative to the repository's root, where `make lint` runs.
import { requireTool } from './tools.js';

const globals = requireTool('globals');

const markup = ['innerHTML', 'outerHTML', 'insertAdjacentHTML', 'setHTMLUnsafe']
  .map(property => ({ property, message: 'Message data must stay text. Describe elements with `h`.' }));

export default [
  requireTool('@eslint/js').configs.recommended,
  {
    rules: {
      eqeqeq: 'error',
      'no-eval': 'error',
      'no-implied-eval': 'error',
      'no-restricted-properties': ['error', ...markup],
      'no-shadow': 'error',
      'no-var': 'error',
      'prefer-const': 'error',
    },
  },
  { files: ['broker/console/assets/**'], languageOptions: { globals: globals.browser } },
  // Tests also hold functions that run in the page.
  { files: ['tests/console/**'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
