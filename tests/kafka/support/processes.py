"""Brokers and sidecars, from the binary that MILLRACE_BIN names."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support.api import Api
from support.waiting import PATIENCE_SECONDS, eventually

_numbers = itertools.count()


def _binary():
    assert "MILLRACE_BIN" in os.environ, "MILLRACE_BIN must name the millrace binary; `make test-kafka` sets it"
    return os.environ["MILLRACE_BIN"]


def _environment():
    """Without the caller's MILLRACE_SERVER, token and the like."""
    return {name: value for name, value in os.environ.items() if not re.match("MILLRACE_(?!LOG$)|OTEL_", name)}


def _memory_folder():
    """A folder in memory, if there is one with room. On a disk, the brokers' syncs double the time of the suite."""
    folder = "/dev/shm"
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 4 << 30 else None


def peer_address():
    """An unused address. On Linux each worker has a loopback host to itself, so that no other takes the port."""
    _, a, b, c = os.getpid().to_bytes(4, "big")
    with socket.socket() as probe:
        probe.bind((f"127.{a + 1}.{b}.{c}" if sys.platform == "linux" else "127.0.0.1", 0))
        return "{}:{}".format(*probe.getsockname())


class Process(Api):
    """A broker or a sidecar. `url` is its HTTP API, and `kafka` its Kafka listener."""

    def __init__(self, folder: Path, command, arguments, launcher=()):
        self.folder = folder / f"{command}-{next(_numbers)}"
        self.folder.mkdir()
        self.admin_arguments = []
        listen = ["--listen=127.0.0.1:0", "--kafka-listen=127.0.0.1:0"]
        with open(self.folder / "out", "w") as out, open(self.folder / "log", "w") as log:
            line = [*launcher, _binary(), command, *listen, *arguments]
            self._child = subprocess.Popen(line, cwd=self.folder, env=_environment(), stdout=out, stderr=log)

    def await_ready(self, tls=None, token=None):
        def addresses():
            assert self.is_running(), f"it has ended: {self.log()}"
            return re.search(r"listening on (\S+)\n.*kafka at (\S+)\n", (self.folder / "out").read_text(), re.DOTALL)

        url, self.kafka = eventually("it prints its addresses", addresses).groups()
        super().__init__(url, tls, token)
        eventually("it is ready", self.is_ready)
        return self

    def run(self, *arguments, stdin=None):
        """Runs a command of the command line against this process."""
        command = [_binary(), f"--server={self.url}", *self.admin_arguments, *arguments]
        return subprocess.run(
            command,
            input=stdin,
            env=_environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            check=False,
        )

    def try_apply(self, *manifests):
        return self.run("apply", "-f", "-", stdin="\n---\n".join(map(json.dumps, manifests)))

    def apply(self, *manifests):
        result = self.try_apply(*manifests)
        assert result.returncode == 0, result.stderr

    def peak_memory(self):
        """The largest resident set that it has had, in bytes."""
        status = Path(f"/proc/{self._child.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024

    def log(self):
        return (self.folder / "log").read_text()

    def is_running(self):
        return self._child.poll() is None

    def kill(self):
        self._child.kill()
        self._child.wait()


class Processes:
    """Starts processes, and at the end of its `with` block kills them and deletes their data."""

    def __init__(self, folder):
        self._folder = folder
        self._data = tempfile.TemporaryDirectory(prefix="millrace-kafka-", dir=_memory_folder())
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            print(f"The log of {process.folder.name} ends with:\n{process.log()[-2000:]}")
        self._data.cleanup()

    def spawn(self, command, *arguments, launcher=()):
        if command == "serve":
            arguments += (f"--data-dir={self._data.name}/{len(self._started)}",)
        self._started.append(Process(self._folder, command, arguments, launcher))
        return self._started[-1]

    def broker(self, *arguments):
        return self.spawn("serve", *arguments).await_ready()

    def broker_on_small_disk(self):
        """Its disk is 96 MiB of memory, mounted in a namespace of its own."""
        mount = 'mount -t tmpfs -o size=96m none "$0" && exec "$@"'
        launcher = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, self._data.name]
        return self.spawn("serve", launcher=launcher).await_ready()

    def sidecar(self, broker, *arguments):
        return self.spawn("sidecar", f"--server={broker.url}", *arguments).await_ready()

    def cluster(self):
        peers = set()
        while len(peers) < 3:
            peers.add(peer_address())
        brokers = [self.spawn("serve", f"--peer-listen={peer}", f"--peers={','.join(peers)}") for peer in peers]
        return [broker.await_ready() for broker in brokers]
