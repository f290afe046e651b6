"""Plays a case under one program, and compares what can be seen of two such runs."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections import Counter

from rig import TERRAFORMS, TOOLS, WRAPPER, Rig, until
from service import Service
from stacks import session_of, tracing_to, until_providers_are_stopped

# Python's `preexec_fn` is not safe beside threads, so a shell ignores the signals.
IGNORING = 'for name in $1; do trap "" "${name#SIG}"; done; shift; exec "$@"'

# The ID of a null_resource, and the key of a deposed object.
MADE_UP = r'\d{9,}|deposed(": "| object | )[0-9a-f]{8}'


def linked_mirror(folder):
    """Terraform links to an unpacked mirror, which spares each case a copy of its providers."""
    for tool in "terraform", "more-providers":
        for host in "registry.terraform.io", "registry.opentofu.org":
            source = TOOLS / tool / "plugins/registry.terraform.io"
            shutil.copytree(source, folder / host, copy_function=os.symlink, dirs_exist_ok=True)
    return folder


class Player:
    def __init__(self, case, home, mirror, service, is_wrapped):
        self.case, self.service = case, service
        self.path = home / "stack"
        for name, text in case.files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
        terraform = TERRAFORMS[case.program]
        self.program = WRAPPER if is_wrapped else terraform
        self.env = Rig(home, mirror).env | {
            "KEYLATCH_TERRAFORM": str(terraform),
            "TF_CLI_ARGS": "-no-color",
            "TF_HTTP_ADDRESS": f"{service.url}/states/one",
            "TF_VAR_url": service.url,
        }
        del self.env["TF_PLUGIN_CACHE_DIR"]
        if case.workspace:
            self.env["TF_WORKSPACE"] = case.workspace
        self.log = home / "log"
        self.at_gate, self.past_gate = threading.Event(), threading.Event()
        self.refused = set()
        init = [self.program, "init"]
        subprocess.run(init, cwd=self.path, env=self.env, check=True, capture_output=True)

    def on_write(self, step, write):
        when, error = step.faults.get(write.name.split("-")[0], (None, None))
        if step.stop and write.name == "gate-x":
            self.at_gate.set()
            self.service.may_finish.wait()
        if when == "slow":
            time.sleep(0.2)
        if when != "before":
            self.service.commit(write)
        if write.name == "gate-x":
            self.past_gate.set()
        if when in ("before", "after"):
            self.refused.add((write.method, write.path))
            return error
        return None

    def play(self, step):
        service = self.service
        service.on_write = lambda write: self.on_write(step, write)
        for each in service.writes, service.reads, self.refused, self.at_gate, self.past_gate:
            each.clear()
        service.may_finish.clear()
        for file in self.log, self.path / "marks":
            file.write_text("")
        env = self.env | step.env | {"TF_VAR_generation": str(step.generation)}
        if step.stop:
            env |= tracing_to(self.log)
        command = ["sh", "-c", IGNORING, "sh", " ".join(step.ignored_signals), self.program]
        files = {name: self.log.with_name(name) for name in ("stdin", "stdout", "stderr")}
        files["stdin"].write_text(step.input)
        with (
            files["stdin"].open() as stdin,
            files["stdout"].open("w") as stdout,
            files["stderr"].open("w") as stderr,
        ):
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            process = subprocess.Popen(
                [*command, *step.args], cwd=self.path, env=env, start_new_session=True, **streams
            )
        until(lambda: self.at_gate.is_set() or process.poll() is not None)
        if self.at_gate.is_set():
            self.stop(step, process)
            service.may_finish.set()
            self.past_gate.wait()
        process.wait(100)
        return self.seen(process, files["stdout"].read_text(), files["stderr"].read_text())

    def stop(self, step, process):
        """Returns once the stop has had its effect."""
        if step.stop in ("ctrl-c", "sigint", "sigterm"):
            send = os.killpg if step.stop == "ctrl-c" else os.kill
            send(process.pid, signal.SIGTERM if step.stop == "sigterm" else signal.SIGINT)
            return until_providers_are_stopped(self.log)
        if step.stop == "crash":
            for pid, command in session_of(process).items():
                if "terraform-provider-restapi" in command:
                    os.kill(pid, signal.SIGKILL)
        else:
            os.killpg(process.pid, signal.SIGHUP if step.stop == "hangup" else signal.SIGTERM)
        if step.stop != "hangup" or "SIGHUP" not in step.ignored_signals:
            process.wait(100)
        return None

    def seen(self, process, stdout, stderr):
        marks = (self.path / "marks").read_text().splitlines()
        seen = {
            "exit code": process.returncode,
            "state": self.state(),
            "objects": dict(self.service.objects),
            "writes": Counter((write.method, write.path) for write in self.service.writes),
            "reads": Counter(path for path in self.service.reads if path != "/login"),
            "provisioners": Counter(line for line in marks if "opened" not in line),
            "refused": set(self.refused),
        }
        # Other providers start while the gate is open, so a stop finds them at no certain point.
        if not self.at_gate.is_set():
            seen["logins"] = self.service.reads.count("/login")
            seen["ephemerals"] = Counter(line for line in marks if "opened" in line)
            seen["output"] = self.lines(stdout)
            seen["errors"] = Counter(re.findall(r"(?m)^Error: .*", stderr))
        return seen

    def lines(self, text):
        text = re.sub(rf"after \w+|{MADE_UP}", "", text).replace(self.service.url, "URL")
        return Counter(line.strip() for line in text.splitlines() if "elapsed]" not in line)

    def state(self):
        files = [file for file in self.path.rglob("*.tfstate") if ".terraform" not in file.parts]
        texts = [file.read_text() for file in files] + list(self.service.states.values())
        found = []
        for state in (json.loads(text) for text in texts if text):
            resources = [each for each in state.get("resources", []) if each["instances"]]
            kept = json.dumps([resources, state.get("outputs")], sort_keys=True)
            found.append(re.sub(MADE_UP, "", kept))
        return sorted(found)


def without_resends(wrapped, plain):
    """The one difference in the calls that is intended; docs/apply.md lists them all.

    A write that has failed beside a sibling is sent once more, where that is proven to be harmless.
    """
    writes = Counter(wrapped["writes"])
    for method, path in wrapped["refused"]:
        if 0 < plain["writes"][method, path] == writes[method, path] - 1:
            writes[method, path] -= 1
    return writes


def differences(case, folder, mirror):
    """Returns what differed, how many writes were sent again, and plain Terraform's exit codes."""
    runs = []
    for is_wrapped in False, True:
        home = folder / ("wrapped" if is_wrapped else "plain")
        home.mkdir(parents=True)
        with Service() as service:
            player = Player(case, home, mirror, service, is_wrapped)
            runs.append([player.play(step) for step in case.steps])
    found, resent = [], 0
    for step, plain, wrapped in zip(case.steps, *runs, strict=True):
        writes = without_resends(wrapped, plain)
        for method, path in wrapped["writes"] - writes:
            resent += 1
            # The provider reads an object after each update that fails.
            if method == "PUT" and wrapped["reads"][path] == plain["reads"][path] + 1:
                wrapped["reads"][path] -= 1
            if method == "POST" and "proof" not in case.features:
                found.append(f"{path} was created again with no proof, after {step}")
        wrapped["writes"] = writes
        for name, expected in plain.items():
            got = wrapped.get(name)
            if isinstance(expected, Counter) and got is not None:
                expected, got = expected - got, got - expected
            if got != expected:
                found.append(f"{name} after {step}:\n  plain:   {expected}\n  wrapped: {got}")
    return found, resent, [seen["exit code"] for seen in runs[0]]
