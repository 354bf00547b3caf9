"""A distributed Connect worker with the recipe's settings, and its REST API."""

import json
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from processes import REPOSITORY, Process, free_port, java, wait_until

EXAMPLE = REPOSITORY / "examples/outbox"
OPENER = build_opener(ProxyHandler({}))


class Worker(Process):
    def __init__(self, kafka: str, log: Path, *more_settings: str) -> None:
        self.address = f"127.0.0.1:{free_port()}"
        settings = example(
            "worker.properties",
            {"127.0.0.1:9092": kafka, "127.0.0.1:8083": self.address},
        )
        file = log.with_suffix(".properties")
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        super().__init__(java(main, file), log)
        # Finds the connectors without scanning every class, which takes long.
        lines = [settings, "plugin.discovery=service_load", *more_settings]
        file.write_text("\n".join(lines))

    def start(self) -> None:
        super().start()
        self.wait_for_output("Finished starting connectors and tasks", 180)
        self.wait_for_output("Kafka Connect started")

    def call(self, method: str, path: str, body: object = None) -> Any:
        """Retries while the workers rebalance, or do not know the connector yet."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        request = Request(f"http://{self.address}{path}", data, headers, method=method)

        def attempt() -> list[Any] | None:
            try:
                with OPENER.open(request, timeout=100) as response:
                    return [json.loads(response.read() or "null")]
            except HTTPError as error:
                if error.code in (404, 409):
                    return None
                raise AssertionError(f"{method} {path}: {error.read()!r}") from error

        return wait_until(f"{method} {path}", attempt, 60)[0]

    def task(self, connector: str) -> dict[str, str]:
        """The status of a connector's only task. Empty until it has one."""
        tasks = self.call("GET", f"/connectors/{connector}/status")["tasks"]
        status: dict[str, str] = tasks[0] if tasks else {}
        assert status.get("state") != "FAILED", status["trace"]
        return status


def example(name: str, replacements: dict[str, str]) -> str:
    """A file of the recipe, with the test's addresses."""
    text = (EXAMPLE / name).read_text()
    for old, new in replacements.items():
        assert old in text, f"{name} has no {old}"
        text = text.replace(old, new)
    return text
