"""Publishes and handles Millrace messages with only the standard library."""

import base64
import json
import os
import signal
import sys
import threading
import uuid
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote
from urllib.request import ProxyHandler, Request, build_opener

SERVER = os.environ.get("MILLRACE_SERVER", "http://127.0.0.1:7070").rstrip("/")
OPENER = build_opener(ProxyHandler({}))  # The sidecar is local: ignore http_proxy.
OUTPUT = threading.Lock()


def publish(key: str, data: object) -> None:
    """Return once the message is on disk, or raise."""
    event = {
        "specversion": "1.0",
        "id": str(uuid.uuid4()),
        "source": "greeter",
        "type": "greeting.requested",
        "partitionkey": key,
        "data": data,
    }
    request = Request(
        f"{SERVER}/v1/topics/greetings/messages",
        data=json.dumps(event).encode(),
        headers={"Content-Type": "application/cloudevents+json"},
    )
    OPENER.open(request, timeout=60).close()  # A sidecar retries for 30 seconds.


def key_and_data(headers: Message, body: bytes) -> tuple[str, Any]:
    """Read a message with JSON data, in either mode of CloudEvents."""
    if headers.get_content_type() != "application/cloudevents+json":
        # Binary mode: the data is the body, and the attributes are `ce-` headers.
        return unquote(headers.get("ce-partitionkey", "")), json.loads(body)
    event = json.loads(body)
    key = event.get("partitionkey", "")
    if "data_base64" in event:  # Such as JSON that ends in a newline.
        return key, json.loads(base64.b64decode(event["data_base64"]))
    return key, event["data"]


class Handler(BaseHTTPRequestHandler):
    """Gets each message as a POST."""

    timeout = 10  # So that a silent connection cannot hold up the exit.

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            key, data = key_and_data(self.headers, body)
            number = data["number"]
        except (ValueError, KeyError, TypeError):
            self.send_response(HTTPStatus.UNPROCESSABLE_ENTITY)  # See `rejectOn`.
        else:
            with OUTPUT:
                print(f"handled {key} {number}", flush=True)
            self.send_response(HTTPStatus.NO_CONTENT)  # Any 2xx is the ack.
        self.end_headers()

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Keep no access log."""


class Server(ThreadingHTTPServer):
    daemon_threads = False  # Closing the server waits for the open requests.
    request_queue_size = 128  # The default, 5, is below the group's `concurrency`.


def work() -> None:
    """Handle messages until SIGTERM or Ctrl-C."""
    with Server(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler) as server:

        def stop(*_: object) -> None:
            threading.Thread(target=server.shutdown).start()  # It waits for the loop.

        signal.signal(signal.SIGTERM, stop)
        signal.signal(signal.SIGINT, stop)
        server.serve_forever()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["publish", count] if count.isdecimal():
            try:
                for n in range(int(count)):
                    publish(f"user-{n % 3}", {"number": n})
            except HTTPError as error:
                sys.exit(f"{error}: {error.read().decode()}")
            except OSError as error:
                sys.exit(f"{SERVER}: {error}")
        case ["work"]:
            work()
        case _:
            sys.exit("usage: app.py publish N | app.py work")
