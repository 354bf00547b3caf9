"""The processes that the tests start, and the broker among them."""

import os
import re
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self, TypeVar

REPOSITORY = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("MILLRACE_CACHE", Path.home() / ".cache/millrace"))
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve()
MILLRACE = Path(os.environ.get("MILLRACE_BIN", TARGET / "debug/millrace")).resolve()
LOGS = TARGET / "interop"

T = TypeVar("T")


class Process:
    """A child in a process group of its own, from `start` until `kill`.

    It can be started again, and appends to the same log. As a context manager, it runs
    for the length of the block.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        log: Path,
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> None:
        self.command = list(command)
        self.log = log
        self.cwd = cwd
        self.env = os.environ | dict(env or {})
        self.user = user
        self.child: subprocess.Popen[bytes] | None = None
        self.log_start = 0
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.log_start = log.tell()
            self.child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.cwd,
                env=self.env,
                user=self.user,
                start_new_session=True,
            )

    def kill(self) -> None:
        if self.child and self.child.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()

    def status(self) -> int | None:
        """The exit status, or None while it runs."""
        assert self.child, "it has not been started"
        return self.child.poll()

    def wait(self, seconds: float) -> int | None:
        """The exit status, or None if it still runs after this long."""
        assert self.child, "it has not been started"
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(seconds)
        return self.child.returncode

    def output(self) -> str:
        """What it has printed since its last start."""
        return self.log.read_bytes()[self.log_start :].decode(errors="replace")

    def wait_for_output(self, pattern: str, seconds: float = 120) -> re.Match[str]:
        def printed() -> re.Match[str] | None:
            assert self.status() is None, f"{self.command[0]} has ended: see {self.log}"
            return re.search(pattern, self.output())

        return wait_until(f"{pattern!r} in {self.log}", printed, seconds)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.kill()


class Broker(Process):
    """`millrace serve` with a Kafka listener. A restart keeps its data and ports."""

    def __init__(self, data: Path, log: Path, *flags: str | Path) -> None:
        super().__init__([], log)
        self.flags = ("--data-dir", data, *flags)
        self.http = self.kafka = "127.0.0.1:0"

    def start(self) -> None:
        addresses = ("--listen", self.http, "--kafka-listen", self.kafka)
        self.command = [MILLRACE, "serve", *addresses, *self.flags]
        super().start()
        self.http = self.wait_for_output(r"listening on http://(\S+)\n")[1]
        self.kafka = self.wait_for_output(r"kafka at (\S+)\n")[1]


def java(*arguments: str | Path) -> list[str | Path]:
    """The command for a small JVM that has Kafka's and Debezium's jars."""
    return [
        "java",
        "-Xmx384m",
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-Djdk.net.hosts.file=/etc/hosts",  # So that it asks no name server.
        f"-Dlog4j2.configurationFile={Path(__file__).with_name('log4j2.properties')}",
        f"--class-path={CACHE}/interop/jars/*",
        *arguments,
    ]


def wait_until(what: str, condition: Callable[[], T | None], seconds: float) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} seconds for {what}")
        time.sleep(0.1)
    return result


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
