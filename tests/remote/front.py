"""An HTTP server in front of a store, which can count, change and fail its requests."""

import contextlib
import copy
import http.client
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # One handler serves every request of a connection.
        self.server.requests.append(copy.copy(self))
        status, headers, body = self.server.answer(self)
        self.send_response_only(status)
        for name, value in headers.items():
            if name.lower() not in ("connection", "transfer-encoding", "content-length"):
                self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = serve

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as to:
            to.request(self.command, self.path, self.body, dict(self.headers))
            reply = to.getresponse()
            return reply.status, dict(reply.getheaders()), reply.read()


class Front(ThreadingHTTPServer):
    """`answer(request)` gives the status, the headers and the body. At first it only forwards."""

    request_queue_size = 64

    def __init__(self, target=None, answer=Handler.forward, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.target, self.answer, self.requests = target, answer, []
        self.port = self.server_port
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may leave at any moment."""


def error(status, code, **headers):
    return status, headers, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()
