"""Four parents of ten children, with writes of 0.5 s, applied in every way that gets them made."""

import contextlib
import random
import threading
import time
import urllib.error
import urllib.request
from collections import Counter
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from common import row
from service import PROOF, Service
from stacks import APPLY, RULES, Stack, children

WRITE_SECONDS = 0.5
IDEAL_SECONDS = 10 * WRITE_SECONDS
PLAIN = {"KEYLATCH_LOCKING": "off"}


class Resender(BaseHTTPRequestHandler):
    """Passes a request on, and after a 409 sends it again with back-off and jitter."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = urllib.request.Request(self.server.target + self.path, body, method=self.command)
        longest_pause = 0.1
        while (reply := self.send(request)).status == 409:
            time.sleep(random.uniform(longest_pause / 2, longest_pause))
            longest_pause = min(10, 2 * longest_pause)
        self.send_response(reply.status)
        self.end_headers()
        self.wfile.write(reply.read())

    def send(self, request):
        try:
            return urllib.request.urlopen(request)
        except urllib.error.HTTPError as refusal:
            return refusal

    def log_message(self, *_):
        pass

    do_GET = do_POST = do_DELETE = forward


@contextlib.contextmanager
def resending_to(api):
    with ThreadingHTTPServer(("127.0.0.1", 0), Resender) as front:
        front.socket.listen(64)
        front.target = api.url
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{front.server_port}")
        front.shutdown()


@contextlib.contextmanager
def colliding():
    """Its refusal is in words that no sign knows. It notes when each write begins and ends."""
    with Service() as service:
        service.refusal = 409, "E4711"
        service.moments = []

        def commit_slowly(write):
            service.moments.append(time.perf_counter())
            time.sleep(WRITE_SECONDS)
            Service.commit(service, write)
            service.moments.append(time.perf_counter())

        service.commit = commit_slowly
        yield service


def new_stack(rig, service, rules=None, **options):
    body = "".join(children(10, parent, parent) for parent in "pqrs")
    return Stack(rig, service, body, rules, **options)


def measure(service, stack, *command):
    """From the first write to the last."""
    service.moments.clear()
    stack.run(*command)
    return service.moments[-1] - service.moments[0]


def applied(new_rig, *flags, rules=None, **options):
    with colliding() as service:
        stack = new_stack(new_rig(), service, rules, **options)
        return measure(service, stack, *APPLY, *flags) / IDEAL_SECONDS


def resent_blindly(new_rig):
    with colliding() as service, resending_to(service) as front:
        return measure(service, new_stack(new_rig(), front, **PLAIN), *APPLY) / IDEAL_SECONDS


def applied_again(new_rig):
    """With no proof. The ideal is that of the parent with the most children left to make."""
    with colliding() as service:
        stack = new_stack(new_rig(), service)
        stack.run(ok=False)
        assert sorted(Counter(write.name for write in service.writes).values()) == [1] * 40
        made = Counter(path.split("/")[2] for path in service.objects)
        ideal = WRITE_SECONDS * max(10 - made[parent] for parent in "pqrs")
        seconds = measure(service, stack, *APPLY)
        assert len(service.objects) == 40
        return seconds / ideal


def rows(new_rig):
    def add(workload, ways, most):
        runs = {name: partial(way, new_rig) for name, way in ways.items()}
        workload = f"4 parents of 10, {workload}"
        row("Terraform", workload, "times the ideal", runs, {"at most": most}, 5, on_page=True)

    ways = {
        "keylatch": partial(applied, settings=PROOF),
        "blind resending": resent_blindly,
        "`-parallelism=1`": lambda new_rig: applied(new_rig, "-parallelism=1", **PLAIN),
    }
    add("no rule, with proof: one apply", ways, 2.0)
    add("no rule, no proof: the second apply", {"keylatch": applied_again}, 1.15)
    add("a written rule", {"keylatch": partial(applied, rules=RULES)}, 1.05)
