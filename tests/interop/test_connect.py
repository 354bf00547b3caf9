"""Connect workers that create their own topics, and keep all their state in them."""

import unittest
from pathlib import Path
from tempfile import TemporaryDirectory

from connect import Worker
from processes import LOGS, Broker, wait_until

SETTINGS = [
    f"{kind}.storage.replication.factor=-1" for kind in ("config", "offset", "status")
]


class Connect(unittest.TestCase):
    def test_a_worker_resumes_the_connectors_of_one_that_is_killed(self) -> None:
        logs = LOGS / "connect"
        folder = Path(self.enterContext(TemporaryDirectory()))
        self.source, self.sink = folder / "source", folder / "sink"
        self.source.touch()
        self.sink.touch()
        broker = self.enterContext(
            Broker(folder / "data", logs / "broker.log", "--kafka-create-topics")
        )
        leader = self.enterContext(Worker(broker.kafka, logs / "1.log", *SETTINGS))
        source = {
            "connector.class": "FileStreamSource",
            "file": str(self.source),
            "topic": "file.lines",
            "topic.creation.default.partitions": "1",
            "topic.creation.default.replication.factor": "-1",
        }
        sink = {
            "connector.class": "FileStreamSink",
            "file": str(self.sink),
            "topics": "file.lines",
            "consumer.override.metadata.max.age.ms": "2000",
            "consumer.override.session.timeout.ms": "10000",
        }
        leader.call("PUT", "/connectors/source/config", source)
        leader.call("PUT", "/connectors/sink/config", sink)
        self.copy(leader, range(100))

        other = self.enterContext(Worker(broker.kafka, logs / "2.log", *SETTINGS))

        def workers() -> set[str]:
            tasks = [other.task("source"), other.task("sink")]
            return {t["worker_id"] for t in tasks if t.get("state") == "RUNNING"}

        wait_until("a task on each worker", lambda: len(workers()) == 2, 90)
        self.copy(other, range(100, 200))

        leader.kill()
        broker.kill()
        broker.start()
        wait_until("the tasks to move", lambda: workers() == {other.address}, 120)
        self.copy(other, range(200, 300))

        other.call("DELETE", "/connectors/sink")
        other.kill()
        other.start()
        self.assertEqual(other.call("GET", "/connectors"), ["source"])

    def copy(self, worker: Worker, numbers: range) -> None:
        """Adds lines, and waits until both connectors have committed them.

        So no line may come twice, whatever is killed afterwards.
        """
        with self.source.open("a") as source:
            source.writelines(f"{number}\n" for number in numbers)

        def offsets(connector: str) -> list[object]:
            answer = worker.call("GET", f"/connectors/{connector}/offsets")
            return [entry["offset"] for entry in answer["offsets"]]

        read = [{"position": self.source.stat().st_size}]
        wait_until("the source's offset", lambda: offsets("source") == read, 120)
        written = [{"kafka_offset": numbers.stop}]
        wait_until("the sink's offset", lambda: offsets("sink") == written, 120)
        self.assertEqual(self.sink.read_text(), self.source.read_text())
