"""A handler on Python's own server. An event's type chooses the answer; the argument is the HTTP version."""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def say(line):
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = sys.argv[1]

    def do_POST(self):
        kind = self.headers["ce-type"]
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

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
say(f"port {server.server_port}")
server.serve_forever()
