"""Runs the scenarios of JavaClient.java against one broker."""

import unittest
from pathlib import Path
from tempfile import TemporaryDirectory

from processes import LOGS, Broker, Process, java

HERE = Path(__file__).parent


class JavaClient(unittest.TestCase):
    def test_scenarios(self) -> None:
        folder = Path(self.enterContext(TemporaryDirectory()))
        logs = LOGS / "java"
        flags = ("-f", str(HERE / "java.yaml"), "--kafka-create-topics")
        broker = self.enterContext(Broker(folder, logs / "broker.log", *flags))
        command = java(HERE / "JavaClient.java", broker.kafka, broker.http)
        client = self.enterContext(Process(command, logs / "client.log"))
        status = client.wait(900)
        lines = client.output().splitlines()
        print("", *(line for line in lines if line.startswith("scenario ")), sep="\n")
        self.assertEqual(status, 0, f"see {client.log}")
