"""An API that, like many real ones, answers 409 to a second write on one parent.

Run it to get its address for the apps beside it. It listens on loopback only.
"""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Api(ThreadingHTTPServer):
    request_queue_size = 64
    write_seconds = 0.3

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.children: dict[str, bytes] = {}
        self.busy: set[str] = set()
        self.writes = 0
        self.conflicts = 0
        self.most_parents_at_once = 0
        self.logins = 0
        self.refused = 0
        self.is_throttling = False
        self.refusals: dict[str, tuple[int, str]] = {}
        """The status and the error with which every write on a parent is answered."""
        self.mutex = threading.Lock()
        self.may_finish = threading.Event()
        """Clear it to keep writes open."""
        self.may_finish.set()


class Handler(BaseHTTPRequestHandler):
    """Serves `/parents/PARENT/children[/CHILD]`, and `/login`."""

    server: Api

    def do_GET(self) -> None:
        if self.path == "/login":
            with self.server.mutex:
                self.server.logins += 1
            return self.answer(200, None)
        if self.server.is_throttling:
            return self.answer(400, b'{"error": "Throttling: rate exceeded"}')
        child = self.server.children.get(self.path)
        self.answer(200 if child else 404, child)

    def write(self) -> None:
        api = self.server
        parent = self.path.split("/")[2]
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        with api.mutex:
            if api.is_throttling:
                return self.answer(400, b'{"error": "Throttling: rate exceeded"}')
            if parent in api.refusals:
                api.refused += 1
                status, error = api.refusals[parent]
                return self.answer(status, json.dumps({"error": error}).encode())
            if parent in api.busy:
                api.conflicts += 1
                return self.answer(409, b'{"error": "another operation is in progress"}')
            api.busy.add(parent)
            api.most_parents_at_once = max(api.most_parents_at_once, len(api.busy))
        time.sleep(api.write_seconds)
        api.may_finish.wait()
        path = f"{self.path}/{json.loads(body)['id']}" if self.command == "POST" else self.path
        with api.mutex:
            api.busy.remove(parent)
            api.writes += 1
            if self.command == "DELETE":
                api.children.pop(path, None)
            else:
                api.children[path] = body
        self.answer(200, body)

    do_POST = do_PUT = do_DELETE = write

    def answer(self, status: int, body: bytes | None) -> None:
        # The client may have been interrupted.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body or b"{}")

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    with Api() as server:
        print(server.url, flush=True)
        server.serve_forever()
