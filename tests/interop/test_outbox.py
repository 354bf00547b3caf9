"""The recipe docs/recipes/debezium.md, with its own files, while each part is killed."""

import json
import subprocess
import sys
import threading
import unittest
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from connect import EXAMPLE, Worker, example
from postgres import Postgres
from processes import LOGS, REPOSITORY, Broker, Process, free_port, wait_until

ORDERS = 12
# The update locks the order, so its versions count up in the order of the commits.
CHANGE = """
BEGIN;
WITH changed AS (
    INSERT INTO orders VALUES ('order-{order}', 1)
    ON CONFLICT (id) DO UPDATE SET version = orders.version + 1 RETURNING *
)
INSERT INTO outbox (aggregatetype, aggregateid, type, tenant, payload)
SELECT 'order', id, 'order.changed', 'tenant-{tenant}', jsonb_build_object('version', version)
FROM changed;
{end};
"""
EVENTS = """
SELECT json_build_object(
    'id', id, 'source', 'shop', 'type', type, 'tenant', tenant,
    'partitionkey', aggregateid, 'data', payload
) FROM outbox ORDER BY (payload->'version')::integer
"""


class Outbox(unittest.TestCase):
    maxDiff = 2000

    def test_the_recipe_shows_the_files_that_are_tested(self) -> None:
        recipe = (REPOSITORY / "docs/recipes/debezium.md").read_text()
        shown = recipe.partition("```yaml\n")[2].partition("```")[0]
        self.assertTrue(shown)
        self.assertIn(shown, example("topology.yaml", {}))

    def test_every_committed_row_arrives_in_its_keys_order(self) -> None:
        self.start_parts()
        stop = threading.Event()
        writers = [threading.Thread(target=self.write, args=[stop]) for _ in range(2)]
        try:
            for writer in writers:
                writer.start()
            self.wait_for_new_rows()
            for part in (self.broker, self.worker, self.postgres, self.handler):
                part.kill()
                if part is not self.postgres:
                    self.wait_for_commits()
                part.start()
                self.wait_for_new_rows()
        finally:
            stop.set()
            for writer in writers:
                writer.join()

        committed = [json.loads(row) for row in self.postgres.sql(EVENTS)]
        self.wait_for_arrival({event["id"] for event in committed})
        arrivals = self.arrivals()
        first: dict[str, Any] = {}
        for event in arrivals:
            first.setdefault(event["id"], event)
        self.assertEqual(by_key(list(first.values())), by_key(committed))
        self.assertEqual(len(by_key(committed)), ORDERS)
        print(f"{len(committed)} rows, {len(arrivals) - len(first)} repeats", end=" ")

    def start_parts(self) -> None:
        logs = LOGS / "outbox"
        folder = Path(self.enterContext(TemporaryDirectory()))
        database = Path(self.enterContext(TemporaryDirectory()))
        self.postgres = self.enterContext(Postgres(database, logs / "postgres.log"))
        self.postgres.sql("CREATE DATABASE shop", "postgres")
        self.postgres.sql(example("schema.sql", {}))

        port = str(free_port())
        handler = [sys.executable, str(EXAMPLE / "handler.py")]
        self.handler = self.enterContext(
            Process(handler, logs / "handler.log", env={"PORT": port})
        )
        topology = folder / "topology.yaml"
        topology.write_text(example("topology.yaml", {"8080": port}))
        flags = ("-f", str(topology), "--group", "fulfilment")
        self.broker = self.enterContext(
            Broker(folder / "data", logs / "broker.log", *flags)
        )
        self.worker = self.enterContext(Worker(self.broker.kafka, logs / "worker.log"))
        connector = example("connector.json", {"5432": str(self.postgres.port)})
        self.worker.call("PUT", "/connectors/outbox/config", json.loads(connector))

    def write(self, stop: threading.Event) -> None:
        """Changes every order over and over, and rolls one change in five back."""
        for turn in range(3000):
            script = "".join(
                CHANGE.format(
                    order=order,
                    tenant=order % 3,
                    end="COMMIT" if (turn + order) % 5 else "ROLLBACK",
                )
                for order in range(ORDERS)
            )
            try:
                self.postgres.sql(script)
            except subprocess.CalledProcessError as error:
                # psql's status for a lost connection. The table says what was committed.
                if error.returncode != 2:
                    raise
            if stop.wait(0.4):
                return

    def committed_ids(self) -> set[str]:
        return set(self.postgres.sql("SELECT id FROM outbox"))

    def wait_for_commits(self) -> None:
        goal = len(self.committed_ids()) + 200
        wait_until("more commits", lambda: len(self.committed_ids()) >= goal, 60)

    def wait_for_new_rows(self) -> None:
        """Until rows flow through every part, so that the next kill comes midway."""
        self.wait_for_commits()
        self.wait_for_arrival(self.committed_ids())

    def wait_for_arrival(self, ids: set[str]) -> None:
        def arrived() -> bool:
            return ids <= {event["id"] for event in self.arrivals()}

        wait_until(f"{len(ids)} rows: see {self.handler.log.parent}", arrived, 180)

    def arrivals(self) -> list[Any]:
        lines = self.handler.log.read_text().split("\n")[:-1]
        # The log also has the handler's errors, such as a connection that broke.
        return [json.loads(line) for line in lines if line.startswith("{")]


def by_key(events: list[Any]) -> dict[str, list[Any]]:
    keys = defaultdict(list)
    for event in events:
        keys[event["partitionkey"]].append(event)
    return dict(keys)
