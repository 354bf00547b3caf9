"""A handler on Python's own server. An event's type chooses the answer; the argument is the HTTP version."""

import gzip
import json
import sys
import threading
import time
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

second_attempt = threading.Event()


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

    def on_busy(self):
        say("attempt " + self.headers["millrace-attempt"])
        self.answer(503, Retry_After=time.asctime(time.gmtime()))

    def on_folds(self):
        self.answer(200, Note="one\r\n two")

    def on_stray(self):
        """The body comes late, when a client that trusts the status has sent its next request."""
        self.answer(204, Content_Length=2)
        self.rfile.peek()
        self.wfile.write(b"ok")

    def on_redirects(self):
        self.answer(307, Location="/events/")

    def on_method(self):
        self.answer(405, Allow="GET")

    def on_phrase(self):
        self.answer(500, phrase="the database is down")

    def on_page(self):
        self.send_error(500, "stock < 0 & falling")

    def on_brackets(self):
        self.answer(500, b"<class 'KeyError'>", Content_Type="text/html")

    def on_gzip(self):
        self.answer(500, gzip.compress(b"out of kettles"), Content_Encoding="gzip")

    def on_traceback(self):
        try:
            json.loads("{")
        except ValueError:
            self.answer(500, traceback.format_exc().encode())

    def on_problem(self):
        self.answer(500, json.dumps({"instance": "/x" * 150, "detail": "no such sku"}).encode())

    def on_garbage(self):
        self.wfile.write(b"done\r\n\r\n")

    def on_overruns(self):
        """The first attempt works until the second has begun."""
        if self.headers["millrace-attempt"] == "1":
            self.rfile.read()
            say("overrun sees its connection closed")
            second_attempt.wait()
            say("overrun is still working")
        else:
            second_attempt.set()
            self.rfile.read()

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
say(f"port {server.server_port}")
server.serve_forever()
