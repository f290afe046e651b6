"""Four parents of ten children, with writes of 0.5 s, applied in every way that gets them made."""

import contextlib
import random
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from common import row, timed
from rig import serving, until
from stacks import APPLY, RULES, Stack, children

IDEAL_SECONDS = 5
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


def new_stack(rig, api, rules=None, **env):
    body = "".join(children(10, parent, parent) for parent in "pqrs")
    return Stack(rig, api, body, rules, **env)


def measure(api, stack, *command):
    """From the first write to the last."""
    api.write_seconds, api.writes, api.conflicts = 0.5, 0, 0
    output = ThreadPoolExecutor(1).submit(stack.rig.finish, stack.start(*command))
    until(lambda: api.busy)
    seconds = timed(lambda: until(lambda: api.writes == 40))
    output.result()
    return seconds


def applied(new_rig, *flags, rules=None, **env):
    with serving() as api:
        return measure(api, new_stack(new_rig(), api, rules, **env), *APPLY, *flags)


def resent_blindly(new_rig):
    with serving() as api, resending_to(api) as front:
        return measure(api, new_stack(new_rig(), front, **PLAIN), *APPLY)


def destroyed(new_rig):
    with serving() as api:
        api.write_seconds = 0.01
        stack = new_stack(new_rig(), api)
        stack.run()
        return measure(api, stack, "destroy", "-auto-approve")


def conflicts(new_rig):
    with serving() as api:
        measure(api, new_stack(new_rig(), api), *APPLY)
        return api.conflicts


def made(new_rig, **env):
    with serving() as api:
        api.write_seconds = 0.5
        new_stack(new_rig(), api, **env).start().communicate()
        return len(api.children)


def rows(new_rig):
    def add(workload, unit, ways, targets):
        runs = {name: partial(way, new_rig) for name, way in ways.items()}
        row("Terraform", f"4 parents of 10, {workload}", unit, runs, targets, 3, on_page=True)

    in_time = {"at most": 1.15 * IDEAL_SECONDS}
    ways = {
        "keylatch": applied,
        "a written rule": partial(applied, rules=RULES),
        "blind resending": resent_blindly,
        "`-parallelism=1`": lambda new_rig: applied(new_rig, "-parallelism=1", **PLAIN),
    }
    add("no rule: apply", "s", ways, in_time)
    add("no rule: destroy", "s", {"keylatch": destroyed}, in_time)
    add("no rule: conflicts", "conflicts", {"keylatch": conflicts}, {"at most": 15})
    add("no rule: made", "objects", {"keylatch": made, "unwrapped": partial(made, **PLAIN)}, {})
