"""A scripted Berth replica: a real HTTP server that records its questions."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Replica:
    """`shortlist(question)` gives the hosts of each answer. Setting `behave(handler)` replaces the answer."""

    def __init__(self, tls=None):
        self.questions, self.tokens, self.connections = [], [], set()
        self.shortlist = lambda question: question["candidates"]
        self.behave = None
        self.closed = threading.Event()
        replica = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                assert self.path in ("/v1/decisions", "/v1/open-pool/sync")
                question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                replica.questions.append(question)
                replica.tokens.append(self.headers["X-Auth-Token"])
                replica.connections.add(self.client_address)
                if replica.behave:
                    with contextlib.suppress(ConnectionError):
                        replica.behave(self)
                    return
                hosts = [{"uuid": uuid, "score": 0.5} for uuid in replica.shortlist(question)]
                self.reply(200, json.dumps({"id": "d1", "hosts": hosts, "rejected": {"isolation": 1}}))

            def reply(self, status, text):
                self.send_response_only(status)
                self.send_header("Content-Length", len(text))
                self.end_headers()
                self.wfile.write(text.encode())

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        if not self.closed.is_set():
            self.closed.set()
            self._server.shutdown()
            self._server.server_close()

    def answer(self, status, text="{}"):
        self.behave = lambda handler: handler.reply(status, text)

    def hang(self):
        self.behave = lambda handler: self.closed.wait()

    def trickle(self):
        """Send a reply that never ends, too steadily for a socket's timeout to notice."""

        def behave(handler):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            while not self.closed.wait(0.02):
                handler.wfile.write(b" ")

        self.behave = behave
