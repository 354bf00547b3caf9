"""A handler on Python's own server. An event's type chooses the answer; the argument is the HTTP version."""

import json
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def say(line):
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = sys.argv[1]

    def do_POST(self):
        kind = self.headers.get("ce-type", "structured")
        if kind != "unread":
            self.body = self.rfile.read(int(self.headers["content-length"]))
        getattr(self, "on_" + kind)()

    def answer(self, status, body=b"", phrase=None, **headers):
        self.send_response(status, phrase)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def on_unread(self):
        self.answer(200, b"thanks")

    def on_streams(self):
        """With neither a length nor chunks."""
        say("work begins " + self.headers["ce-id"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"." * 100_000)
        time.sleep(1)
        say("work ends " + self.headers["ce-id"])

    def on_breaks(self):
        self.answer(200, b"half", Content_Length=8, Connection="close")

    def on_stalls(self):
        self.answer(200, b"half", Content_Length=8)
        self.rfile.read()

    def on_structured(self):
        say(f"attempt {self.headers['millrace-attempt']} has {len(json.loads(self.body))} fields")
        self.answer(200)

    def on_invalid(self):
        self.answer(400, b"no such sku")

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
say(f"port {server.server_port}")
server.serve_forever()
