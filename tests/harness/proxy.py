"""An HTTP proxy between Berth and a service, through which a test drops, fails, delays or watches calls."""

import contextlib
import http.client
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: tuple = ()


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    body: bytes
    port: int
    status: int | None = None

    def forward(self):
        """The real service's reply. The Host header goes along, so that its links lead back here."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)) as upstream:
            upstream.request(self.method, self.path, self.body or None, self.headers)
            reply = upstream.getresponse()
            framing = ("connection", "content-length", "transfer-encoding")
            headers = tuple((k, v) for k, v in reply.getheaders() if k.lower() not in framing)
            return Reply(reply.status, reply.read(), headers)


class Proxy:
    """`calls` lists what has arrived, each with its status once it has been answered."""

    def __init__(self, port, upstream_port):
        self.calls = []
        self._answer = Call.forward
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                call = Call(
                    self.command,
                    self.path,
                    {k.lower(): v for k, v in self.headers.items()},
                    body,
                    upstream_port,
                )
                proxy.calls.append(call)
                reply = proxy._answer(call)
                if reply is None:
                    self.close_connection = True
                    return
                call.status = reply.status
                self.send_response_only(reply.status)
                for name, value in (*reply.headers, ("Content-Length", len(reply.body))):
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

            def handle(self):
                # Tests kill Berth in the middle of its calls.
                with contextlib.suppress(ConnectionError):
                    super().handle()

            do_GET = do_PUT = do_POST = do_DELETE = relay

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", port), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    @contextlib.contextmanager
    def answering(self, answer):
        """Meanwhile `answer(call)` gives each Reply, or None to drop the connection."""
        self._answer = answer
        try:
            yield
        finally:
            self._answer = Call.forward

    def down(self):
        return self.answering(lambda call: None)

    @contextlib.contextmanager
    def hanging(self):
        over = threading.Event()
        try:
            with self.answering(lambda call: over.wait() and None):
                yield
        finally:
            over.set()
