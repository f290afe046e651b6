"""Stacks in HCL whose resources are children of the shared-parent API."""

import hashlib
import json
import os
import re
from pathlib import Path

import keylatch
from rig import WRAPPER, until

RULES = [{"type": "restapi_object", "key": "path"}]
APPLY = ("apply", "-auto-approve", "-no-color")
REQUIRED = (
    'terraform {\n required_providers {\n restapi = { source = "hashicorp/restapi" }\n }\n}\n'
)


def key_of(parent):
    return f"/parents/{parent}/children"


def hashed_key_of(parent):
    return "sha256:" + hashlib.sha256(key_of(parent).encode()).hexdigest()


def child(block="c", parent="p", name="a", more=""):
    """`parent` and `name` go inside HCL strings."""
    return f"""
resource "restapi_object" "{block}" {{
  path      = "{key_of(parent)}"
  object_id = "{name}"
  data      = jsonencode({{ id = "{name}" }})
  {more}
}}
"""


def children(count=3, parent="p", block="c", more=""):
    return child(block, parent, block + "${count.index}", f"count = {count}\n{more}")


class Stack:
    def __init__(self, rig, api, body, rules=RULES, name="stack", settings="", **env):
        """`settings` go into the provider's block."""
        self.rig, self.api, self.path, self.env = rig, api, rig.home / name, env
        self.settings = settings
        self.path.mkdir(parents=True, exist_ok=True)
        self.write(body)
        self.set_rules(rules)
        self.run("init")

    def write(self, body):
        provider = f'provider "restapi" {{\n uri = "{self.api.url}"\n {self.settings}\n}}\n'
        (self.path / "main.tf").write_text(REQUIRED + provider + body)

    def set_rules(self, rules):
        (self.path / "keylatch.json").unlink(missing_ok=True)
        if rules is not None:
            (self.path / "keylatch.json").write_text(json.dumps(rules))

    def start(self, *args, **env):
        return self.rig.start(self.path, WRAPPER, *(args or APPLY), **{**self.env, **env})

    def run(self, *args, ok=True, **env):
        """The output, without Terraform's line breaks."""
        return " ".join(self.rig.finish(self.start(*args, **env), ok).split())

    def addresses(self):
        return self.run("state", "list").split()

    @property
    def locks(self):
        return keylatch.Locks.in_directory(self.rig.home / ".keylatch/locks")

    def until_waiting(self, key, apply):
        """Returns the waiter."""

        def waiters():
            return [
                each
                for entry in self.locks.snapshot()
                if entry.key == key
                for each in entry.waiters
            ]

        until(lambda: waiters() or apply.poll() is not None)
        assert apply.poll() is None, apply.communicate()[0]
        return waiters()[0]

    def fails_with_409(self, *args, **env):
        """Without locks. The first write stays open until another has run into it."""
        self.api.may_finish.clear()
        before, apply = self.api.conflicts, self.start(*args, KEYLATCH_LOCKING="off", **env)
        until(lambda: self.api.conflicts > before or apply.poll() is not None)
        self.api.may_finish.set()
        assert "409" in self.rig.finish(apply, ok=False)
        self.api.conflicts = 0


def collide(made, count, *args, ok=True):
    """Runs a command on a `Service`, whose writes stay open until `count` have run into them."""
    service = made.api
    expected = len(service.collisions) + count
    service.answer_none()
    process = made.start(*args)
    until(lambda: len(service.collisions) >= expected or process.poll() is not None)
    service.answer_all()
    return made.rig.finish(process, ok)


def read_until(process, text):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"it never said {text!r}:\n{''.join(lines)}")


def tracing_to(log):
    return {"TF_LOG_CORE": "trace", "TF_LOG_PATH": str(log)}


def until_providers_are_stopped(log):
    """Terraform prints that it is stopping before it does so. Only its trace shows that it has."""
    until(lambda: re.search(r"GRPCProvider(.v6)?: Stop", log.read_text()))


def session_of(process):
    """The live processes that `process` has started, directly or not, with their arguments."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            arguments = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
            if os.getsid(pid) == process.pid and arguments:
                found[pid] = arguments
        except OSError:
            pass
    return found


def until_witnessed(process):
    """The witness's pid. With one, keylatch can tell a signal to its group from one to itself."""

    def witnesses():
        session = session_of(process)
        return [pid for pid, command in session.items() if command.endswith(" witness ")]

    until(witnesses)
    return witnesses()[0]
