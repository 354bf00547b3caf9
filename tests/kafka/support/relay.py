"""A TCP relay in front of a Kafka listener, which can lose the responses."""

import contextlib
import socket
import threading


class Relay:
    def __init__(self):
        self.target = None
        self.loses_responses = False
        self.request_bytes = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._listener.getsockname())
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        host, port = self.target.split(":")
        with client, contextlib.suppress(OSError), socket.create_connection((host, int(port))) as server:
            responses = threading.Thread(target=self._copy, args=[server, client, False], daemon=True)
            responses.start()
            self._copy(client, server, True)
            responses.join()

    def _copy(self, source, sink, are_requests):
        with contextlib.suppress(OSError):
            while chunk := source.recv(65536):
                if are_requests:
                    self.request_bytes += len(chunk)
                if are_requests or not self.loses_responses:
                    sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
