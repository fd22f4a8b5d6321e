"""A proxy on loopback that makes an HTTP server seem far away, and records what passes through it.

As a program, `link_proxy.py URL DELAY RATE` prints its own URL and serves until its input closes. For each line of
input it prints the requests and the downloaded bytes since the line before.
"""

import contextlib
import os
import re
import socket
import sys
import threading
import time
import urllib.parse
from unittest import mock

_REQUEST_LINE = re.compile(rb"([A-Z]+ \S+) HTTP/1\.[01]\r\n")
_PIECE_BYTES = 256 << 10


class LinkProxy:
    """Stands before the server at the URL `upstream`, for the length of a `with` block.

    Each request waits `delay` seconds, and each connection carries at most `rate` bytes a second in each direction.
    Bytes pass unchanged, so signed requests stay valid.
    """

    def __init__(self, upstream, delay=0.0, rate=float("inf")):
        address = urllib.parse.urlsplit(upstream)
        self._upstream = (address.hostname, address.port)
        self.delay = delay
        self.rate = rate
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.endpoint = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._waiting = 0
        self.reset()

    def reset(self):
        with self._lock:
            self.requests = []
            """Such as "GET /bucket/key", in the order of their arrival."""
            self.downloaded = 0
            """The bytes that came from the server, headers included."""
            self.most_at_once = 0
            """The most requests that were waiting out their delay together."""

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _shut(self._listener)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        with client, contextlib.suppress(OSError), socket.create_connection(self._upstream) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # A client waits for one answer before it asks again, so whatever follows an answer starts a round trip.
            answered = threading.Event()
            answered.set()

            def on_request(piece):
                if answered.is_set():
                    answered.clear()
                    self._begin_round_trip(piece)

            def on_answer(piece):
                answered.set()
                with self._lock:
                    self.downloaded += len(piece)

            answers = threading.Thread(target=self._pump, args=(server, client, on_answer), daemon=True)
            answers.start()
            self._pump(client, server, on_request)
            answers.join()

    def _begin_round_trip(self, piece):
        with self._lock:
            if line := _REQUEST_LINE.match(piece):
                self.requests.append(line[1].decode())
            self._waiting += 1
            self.most_at_once = max(self.most_at_once, self._waiting)
        time.sleep(self.delay)
        with self._lock:
            self._waiting -= 1

    def _pump(self, source, sink, notice):
        buffer = memoryview(bytearray(_PIECE_BYTES))
        due = 0.0
        with contextlib.suppress(OSError):
            while piece := buffer[: source.recv_into(buffer)]:
                notice(piece)
                # An idle connection saves nothing up, but one that was only woken late may catch up.
                due = max(due, time.monotonic() - 0.01) + len(piece) / self.rate
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(piece)
        _shut(source)
        _shut(sink)


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


@contextlib.contextmanager
def s3_through(endpoint):
    """Within `S3Server.in_use`, leads this process's new S3 clients, and its children's, to `endpoint`."""
    import s3fs

    with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=endpoint, AWS_ENDPOINT_URL_S3=endpoint):
        s3fs.S3FileSystem.clear_instance_cache()
        yield
    s3fs.S3FileSystem.clear_instance_cache()


if __name__ == "__main__":
    with LinkProxy(sys.argv[1], float(sys.argv[2]), float(sys.argv[3])) as proxy:
        print(proxy.endpoint, flush=True)
        for _ in sys.stdin:
            print(len(proxy.requests), proxy.downloaded, flush=True)
            proxy.reset()
