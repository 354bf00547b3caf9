// The packages of package.json, which `scripts/setup console` installs outside the clone.
import { createRequire } from 'node:module';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';

const cache = resolve(process.env.MILLRACE_CACHE ?? join(homedir(), '.cache/millrace'));

export const requireTool = createRequire(join(cache, 'console/package.json'));
