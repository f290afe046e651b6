"""A REST service whose writes a test scripts. It has the paths of the shared-parent example."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# With this, a create makes one request. So a 4xx proves that it made nothing.
PROOF = "write_returns_object = true"
BUSY = 409, "another operation is in progress"


@dataclass(frozen=True)
class Write:
    method: str
    parent: str
    name: str
    body: bytes

    @property
    def path(self):
        return f"/parents/{self.parent}/children/{self.name}"


class Service(ThreadingHTTPServer):
    """By default a write stays open until `may_finish`, and refuses others on its parent."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.objects, self.states = {}, {}
        self.writes, self.reads, self.collisions = [], [], []
        self.busy = set()
        self.refusal = BUSY
        self.mutex = threading.Lock()
        self.may_finish = threading.Event()
        self.may_finish.set()
        self.may_refuse = threading.Event()
        self.may_refuse.set()
        # Each returns a status and an error, or None if all is well.
        self.on_write = self.take_turn
        self.on_read = lambda path: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.answer_all()
        self.shutdown()
        self.server_close()

    def answer_none(self):
        """Holds back refusals too. An early one would make keylatch keep late writes waiting."""
        self.may_finish.clear()
        self.may_refuse.clear()

    def answer_all(self):
        self.may_refuse.set()
        self.may_finish.set()

    def take_turn(self, write):
        with self.mutex:
            collides = write.parent in self.busy
            if not collides:
                self.busy.add(write.parent)
        if collides:
            self.collisions.append(write)
            self.may_refuse.wait()
            return self.refusal
        self.may_finish.wait()
        self.commit(write)
        self.busy.remove(write.parent)
        return None

    def commit(self, write):
        if write.method == "DELETE":
            self.objects.pop(write.path, None)
        else:
            self.objects[write.path] = write.body

    def sendings_of(self, name):
        return sum(write.name == name for write in self.writes)


class Handler(BaseHTTPRequestHandler):
    """Serves `/parents/PARENT/children[/NAME]`, `/login`, and an http backend at `/states/NAME`."""

    def do_GET(self):
        service, path = self.server, self.path.split("?")[0]
        if path.startswith("/states/"):
            return self.answer(200 if path in service.states else 404, service.states.get(path))
        service.reads.append(path)
        if error := service.on_read(path):
            return self.refuse(*error)
        if path.endswith("/children"):
            found = [body for name, body in list(service.objects.items()) if name.startswith(path)]
            return self.answer(200, b"[" + b",".join(found) + b"]")
        found = b"{}" if path == "/login" else service.objects.get(path)
        self.answer(200 if found else 404, found)

    def write(self):
        service = self.server
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path.startswith("/states/"):
            service.states[self.path] = body
            return self.answer(200, None)
        _, _, parent, _, *name = self.path.split("/")
        write = Write(self.command, parent, name[0] if name else json.loads(body)["id"], body)
        service.writes.append(write)
        if error := service.on_write(write):
            return self.refuse(*error)
        self.answer(200, body)

    do_POST = do_PUT = do_DELETE = write

    def refuse(self, status, error):
        self.answer(status, json.dumps({"error": error}).encode())

    def answer(self, status, body):
        # The client may have been interrupted.
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body or b"{}")

    def log_message(self, *_):
        pass
