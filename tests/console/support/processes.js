// Runs `millrace` on loopback. Every process is ended when the tests' own process ends.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/** Generous, since only a failing test waits this long. */
export const PATIENCE_MS = 60_000;

export const scratch = mkdtempSync(join(tmpdir(), 'millrace-console-'));

const running = new Set();
// The caller's own settings could name another broker, or a collector of traces.
const env = { ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(MILLRACE|OTEL)_/.test(name))), TMPDIR: scratch };

process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL');
  rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

/** Starts a server, and returns once it has printed its URL after `prefix`. */
export async function start(args, prefix) {
  const { child, output } = launch(args);
  const url = await until(`millrace ${args[0]} prints its URL`, () => {
    if (!running.has(child)) throw new Error(`millrace ${args[0]} ended:\n${output()}`);
    return new RegExp(`^${prefix} (\\S+)\\n`, 'm').exec(output())?.[1];
  });
  return { url, kill: () => kill(child) };
}

/** Runs a command that must succeed. */
export async function run(args, input = '') {
  const { child, output } = launch(args);
  child.stdin.end(input);
  const [status] = await once(child, 'close');
  if (status !== 0) throw new Error(`millrace ${args.join(' ')} failed:\n${output()}`);
  return output();
}

export const killAll = () => Promise.all([...running].map(kill));

/** Repeats a check until it gives something. */
export async function until(what, check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (let restMs = 25; ; restMs = Math.min(150, 1.5 * restMs)) {
    const result = await check();
    if (result) return result;
    if (Date.now() > deadline) throw new Error(`gave up waiting until ${what}`);
    await sleep(restMs);
  }
}

function launch(args) {
  const child = spawn(process.env.MILLRACE_BIN, args, { env });
  let text = '';
  running.add(child);
  child.on('close', () => running.delete(child));
  for (const stream of [child.stdout, child.stderr]) stream.on('data', chunk => text += chunk);
  return { child, output: () => text };
}

async function kill(child) {
  if (!running.has(child)) return;
  child.kill('SIGKILL');
  await once(child, 'close');
}
