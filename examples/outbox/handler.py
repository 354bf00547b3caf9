"""Prints each event that is pushed to it, as a line of JSON."""

import json
import os
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

ATTRIBUTES = ("id", "source", "type", "tenant", "partitionkey")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        data = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        event = {name: unquote(self.headers[f"ce-{name}"]) for name in ATTRIBUTES}
        # One write, so that the lines of concurrent requests do not mix.
        os.write(
            sys.stdout.fileno(), f"{json.dumps(event | {'data': data})}\n".encode()
        )
        self.send_response_only(HTTPStatus.NO_CONTENT)
        self.end_headers()


class Server(ThreadingHTTPServer):
    request_queue_size = 64  # The default is below the group's concurrency.


if __name__ == "__main__":
    Server(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler).serve_forever()
