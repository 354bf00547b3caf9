"""Runs librdkafka's own tests, and compares each outcome with librdkafka.txt.

Each test gets a process and a broker of its own. Some dial fixed ports of localhost and
expect a refusal, so the whole run is in a network namespace that has only loopback.
"""

import argparse
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import CACHE, LOGS, Broker, Process

SUITE = CACHE / "interop/librdkafka"
TABLE = Path(__file__).with_suffix(".txt")
# The oldest release for which the suite skips nothing.
KAFKA_VERSION = "4.2.0"
# The suite's default scenario has a broker that creates topics of four partitions.
SCENARIOS = {"default": ["--kafka-auto-create", "4"], "noautocreate": []}
TIME_LIMIT_SECONDS = 1800
GOAL = 100

interrupted = threading.Event()
printing = threading.Lock()


class State(Enum):
    """A test of several parts has the first of these states that any part has."""

    FAILED = "failed"
    SKIPPED = "skipped"
    PASSED = "passed"


class Expected(Enum):
    """The table's second column."""

    PASS = "pass"
    LOCAL = "local"
    SKIP = "skip"
    TRANSACTIONS = "transactions"
    ADMIN = "admin"
    SCRIPTS = "scripts"
    DIFFERENCE = "difference"
    LEFT_OUT = "left-out"

    def state(self) -> State:
        if self in (Expected.PASS, Expected.LOCAL):
            return State.PASSED
        if self in (Expected.SKIP, Expected.LEFT_OUT):
            return State.SKIPPED
        return State.FAILED


@dataclass(frozen=True)
class Outcome:
    state: State
    message: str = ""


@dataclass(frozen=True)
class Row:
    name: str
    expected: Expected
    pattern: str

    @property
    def number(self) -> str:
        return self.name[:4]

    @property
    def subtest(self) -> str:
        return self.name.partition("/")[2]

    def agrees_with(self, state: State, messages: list[str]) -> bool:
        """Every message must be foreseen, so that one failure cannot hide another."""
        foreseen = all(re.search(self.pattern, message) for message in messages)
        return state == self.expected.state() and foreseen


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="*", help="such as 0030; by default, all")
    parser.add_argument("--jobs", type=int, default=8, help="tests that run at once")
    options = parser.parse_args()
    rows = read_table()
    if options.tests:
        rows = [row for row in rows if row.name.startswith(tuple(options.tests))]
    if not rows:
        parser.error(f"{TABLE} has no such test")
    enter_network_namespace()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            agreed = [
                row for row, ok in zip(rows, pool.map(check, rows), strict=True) if ok
            ]
        finally:
            interrupted.set()

    counts = Counter(row.expected for row in agreed if not row.subtest)
    passed = counts[Expected.PASS] + counts[Expected.LOCAL]
    print(", ".join(f"{kind.value}: {counts[kind]}" for kind in Expected))
    print(
        f"{passed} of {sum(not row.subtest for row in rows)} tests passed,",
        f"{counts[Expected.LOCAL]} of them without a broker.",
        f"{len(rows) - len(agreed)} rows differ from the table. Logs: {LOGS}/librdkafka",
    )
    return 0 if agreed == rows and (options.tests or passed >= GOAL) else 1


def read_table() -> list[Row]:
    rows = []
    for line in TABLE.read_text().splitlines():
        if fields := line.partition("#")[0].split(maxsplit=2):
            name, expected, *pattern = fields
            rows.append(Row(name, Expected(expected), "".join(pattern).strip()))
    listed = {row.number for row in rows if not row.subtest}
    present = {path.name[:4] for path in SUITE.glob("tests/0???-*.c*")}
    if listed != present:
        sys.exit(f"only one of {TABLE} and {SUITE} has {sorted(listed ^ present)}")
    return rows


def enter_network_namespace() -> None:
    if os.environ.get("MILLRACE_INTEROP_UNSHARED"):
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return
    os.environ["MILLRACE_INTEROP_UNSHARED"] = "1"
    as_root = ["--map-root-user"] if os.geteuid() else []
    os.execvp("unshare", ["unshare", "--net", *as_root, *sys.orig_argv])


def check(row: Row) -> bool:
    if row.expected == Expected.LEFT_OUT:
        return True
    started = time.monotonic()
    parts = [part for scenario in scenarios(row) for part in run(row, scenario)]
    state = next(state for state in State if any(p.state == state for p in parts))
    messages = [part.message for part in parts if part.state == state]
    line = f"{row.name}: {state.value} in {time.monotonic() - started:.0f}s"
    agrees = row.agrees_with(state, messages)
    with printing:
        if agrees:
            print(f"ok       {line} ({row.expected.value})", flush=True)
        else:
            print(f"DIFFERS  {line}: {'; '.join(messages)}", flush=True)
    return agrees


def scenarios(row: Row) -> list[str]:
    """The kinds of broker that the test's parts ask for, in the suite's own list."""
    source = (SUITE / "tests/test.c").read_text()
    listing = source.partition("struct test tests[] = {")[2].partition("{NULL}")[0]
    parts = [p for p in listing.split("_TEST(") if p.startswith(row.number)]
    return sorted({"noautocreate" if "noautocreate" in p else "default" for p in parts})


def run(row: Row, scenario: str) -> list[Outcome]:
    """Runs the parts of a test that are for this scenario."""
    if interrupted.is_set():
        return [Outcome(State.FAILED, "interrupted")]
    logs = LOGS / "librdkafka" / row.name.replace("/", ".")
    with ExitStack() as stack:
        # The tests write to their working folder, and read these files beside it.
        folder = Path(stack.enter_context(TemporaryDirectory())) / "tests"
        folder.mkdir()
        for name in ("fixtures", "interceptor_test", "../src"):
            (folder / name).symlink_to(SUITE / "tests" / name)
        command: list[str | Path] = [SUITE / "tests/test-runner", "-s", scenario]
        if row.expected == Expected.LOCAL:
            # A port that refuses connections shows that the test needs no broker.
            unused = stack.enter_context(socket.socket())
            unused.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{unused.getsockname()[1]}"
        else:
            flags = ["--kafka-create-topics", *SCENARIOS[scenario]]
            broker = Broker(folder / "data", logs / f"{scenario}.broker.log", *flags)
            address = stack.enter_context(broker).kafka
        if row.subtest or row.expected.state() == State.FAILED:
            command.append("-L")  # The parts that need no broker would add nothing.
        (folder / "test.conf").write_text(f"bootstrap.servers={address}\n")
        env = {
            "TESTS": row.number,
            "TEST_KAFKA_VERSION": KAFKA_VERSION,
            "LD_LIBRARY_PATH": f"{SUITE}/src:{SUITE}/src-cpp",
        }
        if row.subtest:
            env["SUBTESTS"] = f"{row.subtest}:"
        test = Process(command, logs / f"{scenario}.log", cwd=folder, env=env)
        # The suite's other variables, such as KAFKA_PATH and CI, would change outcomes.
        test.env = env | {"PATH": os.environ["PATH"]}
        stack.enter_context(test)
        deadline = time.monotonic() + TIME_LIMIT_SECONDS
        while (status := test.wait(1)) is None:
            if interrupted.is_set() or time.monotonic() > deadline:
                return [Outcome(State.FAILED, "out of time")]
        if row.expected != Expected.LOCAL and broker.status() is not None:
            sys.exit(f"the broker has ended: see {broker.log}")
        return outcomes(row, status, re.sub(r"\x1b\[[0-9;]*m", "", test.output()))


def outcomes(row: Row, status: int, output: str) -> list[Outcome]:
    """The exit status is not enough: it is 0 after a skip or a "known issue"."""
    if failures := re.findall(
        r'^### Test "(?!<MAIN>).* failed at .*\n(.*)', output, re.MULTILINE
    ):
        return [Outcome(State.FAILED, message) for message in failures]
    summary = re.findall(
        rf"^\| {row.number}\w+ *\| *(\w+) \|.*?\|(.*)", output, re.MULTILINE
    )
    parts = [
        Outcome(State(state.lower()), message.strip())
        for state, message in summary
        # Parts for another scenario are listed as skipped, with no reason.
        if state != "SKIPPED" or message.strip()
    ]
    if status or not parts:
        return [Outcome(State.FAILED, f"exit status {status}")]
    if not row.subtest:
        return parts
    if re.search(rf"\[ {row.subtest}:.*: PASS", output):
        return [Outcome(State.PASSED)]
    return [Outcome(State.SKIPPED, "no such subtest has passed")]


if __name__ == "__main__":
    sys.exit(main())
