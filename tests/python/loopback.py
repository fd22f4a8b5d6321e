"""Web servers on loopback, for mocks of services."""

import contextlib
import http.server
import threading


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        """An underscore in the name of a header stands for a hyphen."""
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def reply_with_range(self, contents, most=1 << 40, **headers):
        """Sends the range that was asked for, or its first `most` bytes."""
        if "Range" not in self.headers:
            return self.reply(200, contents, **headers)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        body = contents[first : min(last + 1, first + most)]
        self.reply(206, body, Content_Range=f"bytes {first}-{first + len(body) - 1}/{len(contents)}", **headers)


class _Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients hang up when they have read enough."""


@contextlib.contextmanager
def serving(handler, **state):
    """Yields a server with `state` as its attributes, and its URL as `endpoint`."""
    with _Server(("127.0.0.1", 0), handler) as server:
        vars(server).update(state, endpoint=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()
