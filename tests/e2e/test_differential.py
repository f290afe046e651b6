"""With no configuration, the wrapper does what plain Terraform does."""

import json
import os
import re
import signal
import subprocess
from collections import Counter

import pytest
from rig import TERRAFORMS, WRAPPER, serving, until
from stacks import APPLY, REQUIRED, child, tracing_to, until_providers_are_stopped

ALIASES = """
provider "restapi" {
  uri       = "URL"
  test_path = "/login"
}
provider "restapi" {
  alias        = "late"
  uri          = "URL"
  test_path    = "/login"
  bearer_token = restapi_object.first.id
}
"""
# It goes from one alias to the other and back. Each object has a parent of its own.
STACK = (
    child("first", "p", "first")
    + child("second", "q", "second", "provider = restapi.late")
    + child("third", "r", "third", "depends_on = [restapi_object.second]")
    + child("many", "m${count.index}", "many", "count = 14")
    + 'output "third" { value = restapi_object.third.id }\n'
)
IMPORTED = child("imported", "i", "imported")
FAILING = child("failing", "refused", "failing")
# It comes last, so that an interrupt always finds Terraform at the same point.
OTHERS = "restapi_object.third, restapi_object.many, restapi_object.imported"
SLOW = child("slow", "s", "slow", f"depends_on = [{OTHERS}]")


class Story:
    """One stack through its life under one program, and all that could be seen of each step."""

    def __init__(self, rig, api, program, terraform):
        self.rig, self.api, self.program = rig, api, program
        self.path = rig.home / program.name
        self.path.mkdir()
        self.env = {**rig.env, "KEYLATCH_TERRAFORM": str(terraform)}
        self.log = rig.home / f"{program.name}.log"
        self.steps = {}

    def write(self, body):
        (self.path / "main.tf").write_text(REQUIRED + ALIASES.replace("URL", self.api.url) + body)

    def step(self, name, *args, meanwhile=lambda process: None, **env):
        self.api.logins = 0
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [self.program, *args],
            cwd=self.path,
            env={**self.env, **env},
            text=True,
            start_new_session=True,
            **pipes,
        )
        with process:
            meanwhile(process)
            stdout, stderr = process.communicate()
        self.steps[name] = {
            "exit": process.returncode,
            "stdout": self.lines(stdout),
            "errors": sorted(re.findall(r"(?m)^Error: .*", stderr)),
            "state": self.state(),
            "logins": self.api.logins,
            "objects": sorted(self.api.children),
        }

    def lines(self, text):
        text = re.sub(r"after \w+", "", text).replace(self.api.url, "URL")
        return Counter(line for line in text.splitlines() if "elapsed]" not in line)

    def state(self):
        file = self.path / "terraform.tfstate"
        state = json.loads(file.read_text() or "{}") if file.exists() else {}
        return state.get("resources"), state.get("outputs")

    def interrupt(self, process):
        until(lambda: self.api.busy)
        os.killpg(process.pid, signal.SIGINT)
        # The provider does not cancel a request that it has sent.
        until_providers_are_stopped(self.log)
        self.api.may_finish.set()

    def tell(self, has_test):
        self.write(STACK)
        subprocess.run(
            [self.program, "init"], cwd=self.path, env=self.env, check=True, capture_output=True
        )
        self.step("plan", "plan", "-no-color", "-detailed-exitcode")
        if has_test:
            (self.path / "main.tftest.hcl").write_text('run "a" {}\nrun "b" { command = plan }\n')
            self.step("test", "test", "-no-color")
        self.step("apply", *APPLY)
        self.step("replace", *APPLY, "-replace=restapi_object.third")
        self.api.children["/parents/i/children/imported"] = b'{"id": "imported"}'
        self.write(STACK + IMPORTED)
        self.step(
            "import",
            "import",
            "-no-color",
            "restapi_object.imported",
            "/parents/i/children/imported",
        )
        self.write(STACK + IMPORTED + FAILING)
        self.api.refusals["refused"] = 400, "the request is malformed"
        self.step("failure", *APPLY)
        self.write(STACK + IMPORTED + SLOW)
        self.api.may_finish.clear()
        self.step("Ctrl-C", *APPLY, meanwhile=self.interrupt, **tracing_to(self.log))
        self.step("destroy", "destroy", "-auto-approve", "-no-color")
        return self.steps


@pytest.mark.timeout(300)
@pytest.mark.every_version
def test_every_step_agrees(rig, terraform):
    stories = []
    for program in terraform, WRAPPER:
        with serving() as api:
            api.write_seconds = 0
            has_test = terraform != TERRAFORMS["oldest"]
            stories.append(Story(rig, api, program, terraform).tell(has_test))
    plain, wrapped = stories
    assert plain["apply"]["logins"] > 0 and len(plain["apply"]["objects"]) == 17
    assert [plain[name]["exit"] for name in ("plan", "import", "failure", "Ctrl-C")] == [2, 0, 1, 1]
    for name in plain:
        assert wrapped[name] == plain[name], name
