"""A throwaway PostgreSQL on loopback."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from processes import Process, free_port, wait_until


class Postgres(Process):
    def __init__(self, folder: Path, log: Path) -> None:
        """Keeps its data in `folder`, which every user must be able to reach."""
        self.programs = find_programs()
        self.port = free_port()
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)
        options = (
            "--no-sync --auth=trust --locale=C --encoding=UTF8 --username=postgres"
        )
        subprocess.run(
            [self.programs / "initdb", *options.split(), folder],
            check=True,
            cwd=folder,
            user=user,
            stdout=subprocess.DEVNULL,
        )
        command: list[str | Path] = [self.programs / "postgres", "-D", folder]
        command += ["--listen_addresses=127.0.0.1", f"--port={self.port}"]
        command += ["--unix_socket_directories=", "--wal_level=logical"]
        super().__init__(command, log, cwd=folder, user=user)

    def start(self) -> None:
        super().start()
        self.wait_for_output("ready to accept connections")

    def kill(self) -> None:
        """Also kills the server's children, each of which has left its process group."""
        if not self.child or self.status() is not None:
            return
        pid = self.child.pid
        # Once stopped, it neither forks nor reaps, so the ids stay its children's.
        os.kill(pid, signal.SIGSTOP)
        os.waitpid(pid, os.WUNTRACED)
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(int(child), signal.SIGKILL)
        wait_until("PostgreSQL's children", lambda: all(map(is_zombie, children)), 30)
        super().kill()

    def sql(self, script: str, database: str = "shop") -> list[str]:
        """The rows that a script selects. Raises CalledProcessError if it fails."""
        url = f"postgresql://postgres@127.0.0.1:{self.port}/{database}"
        return subprocess.run(
            [self.programs / "psql", "-XAtq", "--set=ON_ERROR_STOP=1", url],
            input=script,
            check=True,
            capture_output=True,
            text=True,
            timeout=60,
        ).stdout.splitlines()


def find_programs() -> Path:
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debians[-1] if debians else shutil.which("initdb")
    assert initdb, "PostgreSQL is missing: run scripts/setup interop"
    return Path(initdb).resolve().parent


def is_zombie(pid: str) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
