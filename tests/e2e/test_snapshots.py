"""The exit code and both streams of each command, whole.

After an intended change, run this file with `--snapshot-update`, and read the difference.
"""

import json
import re
import subprocess

import pytest
from rig import until
from service import PROOF
from stacks import Stack, child, children

SUBCOMMANDS = ["run", "status", "unlock", "order", "explain", "rules", "cache", "completions"]
APPLY = "keylatch-terraform apply -auto-approve -no-color >stdout"
TWO_PARENTS = children(3, "p", "a") + children(3, "q", "b")

# What differs from one run to the next.
VARYING = [
    (r'(process |"pid": )\d+', r"\1<pid>"),
    (r'("age": )[\d.e-]+', r"\1<seconds>"),
    (r"\b(for|after|waited) [\d.]+ ?[nµm]?s\b", r"\1 <time>"),
    (r"\d+( built-in rules| built in)", r"<count>\1"),
    (r"null [\d.]+ \w+", "null <version> <platform>"),
    (r"[\d.]+ MB", "<size>"),
]


def start(rig, folder, command):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, shell=True, cwd=folder, env=rig.env, text=True, **pipes)


def masked(rig, text):
    for pattern, name in VARYING:
        text = re.sub(pattern, name, text)
    return text.replace(str(rig.home), "<home>")


def transcript(rig, process):
    stdout, stderr = process.communicate()
    streams = f"--- stdout\n{stdout}--- stderr\n{stderr}"
    return masked(rig, f"$ {process.args}\nexit code: {process.returncode}\n{streams}")


def session(rig, *commands, folder=None):
    each = (transcript(rig, start(rig, folder or rig.home, command)) for command in commands)
    return "\n".join(each)


def test_help(rig, snapshot):
    commands = [f"keylatch {name} --help" for name in SUBCOMMANDS]
    assert session(rig, "keylatch --help", *commands) == snapshot


def test_bad_usage(rig, snapshot):
    commands = [
        "keylatch stauts",
        "keylatch run k",
        "keylatch run --limit 0 k -- true",
        "keylatch run --timeout soon k -- true",
        "keylatch run --url ftp://store k -- true",
        "keylatch run --url backend k -- true",
        "KEYLATCH_URL= keylatch status",
        "keylatch unlock k",
        "keylatch explain missing.json",
        "keylatch order missing.tf.json",
    ]
    assert session(rig, *commands) == snapshot


def test_run_and_status(rig, snapshot):
    holding = "keylatch run --label deploy sg-1 --"
    commands = [
        "keylatch status",
        "keylatch run sg-1 -- sh -c 'echo out; echo err >&2; exit 3'",
        "keylatch run sg-1 -- no-such-program",
        f"{holding} keylatch status",
        f"{holding} keylatch status --json",
        f"{holding} env -u KEYLATCH_LOAN keylatch run --timeout 0 sg-1 -- true",
    ]
    assert session(rig, *commands) == snapshot


def test_rules_and_explain(rig, snapshot):
    def change(name, after, unknown):
        values = {"actions": ["create"], "after": after, "after_unknown": unknown}
        return {"address": f"kid.{name}", "mode": "managed", "type": "kid", "change": values}

    known = [change(name, {"parent": "p"}, {}) for name in "ab"]
    changes = [*known, change("late", {}, {"parent": True})]
    plan = {"planned_values": {}, "resource_changes": changes}
    rules = [{"type": "kid", "key": "parent", "limit": 2}, {"type": "kdi", "key": "parent"}]
    (rig.home / "plan.json").write_text(json.dumps(plan))
    (rig.home / "keylatch.json").write_text(json.dumps({"root": True, "rules": rules}))
    commands = [
        "keylatch rules",
        "keylatch rules kid --json",
        "keylatch explain plan.json",
        "keylatch explain plan.json --json --strict",
        """echo '{"rule": []}' >keylatch.json && keylatch rules""",
    ]
    assert session(rig, *commands) == snapshot


def test_order(rig, snapshot):
    stack = {"resource": {"kid": {"a": {"parent": "p"}, "b": {"parent": "p"}}}}
    (rig.home / "main.tf.json").write_text(json.dumps(stack, indent=2) + "\n")
    (rig.home / "rules.json").write_text('[{"type": "kid", "key": "parent"}]')
    order = "keylatch order main.tf.json --rules rules.json"
    commands = [
        f"{order} --check",
        f"{order} --format json",
        f"{order} --format mermaid",
        f"{order} --write && cat main.tf.json",
        f"{order} --check",
    ]
    assert session(rig, *commands) == snapshot


def test_cache(rig, snapshot):
    rig.stack("stack")
    commands = [
        "keylatch-terraform -chdir=stack init >stdout",
        "keylatch cache list",
        "rm -r stack && keylatch cache prune",
        "keylatch cache list --json",
    ]
    assert session(rig, *commands) == snapshot


# The wrapper's standard output is Terraform's own. tests/differential compares that.


def test_an_apply_with_a_rule(rig, service, snapshot):
    made = Stack(rig, service, child())
    commands = [
        APPLY,
        APPLY,
        f"KEYLATCH_LOCKING=off {APPLY}",
        f"KEYLATCH_URL=backend {APPLY}",
        f"KEYLATCH_TERRAFORM=no-such-program {APPLY}",
    ]
    assert session(rig, *commands, folder=made.path) == snapshot


def test_an_apply_that_waits(rig, service, snapshot):
    made = Stack(rig, service, child())
    with made.locks.lock("/parents/p/children", label="the test"):
        apply = start(rig, made.path, APPLY)
        said = [apply.stderr.readline(), apply.stderr.readline()]
    printed = "".join(said) + apply.stderr.read()
    assert apply.communicate()[0] == "" and apply.returncode == 0
    assert masked(rig, printed) == snapshot


@pytest.mark.parametrize("settings", [PROOF, ""], ids=["with proof", "with none"])
def test_two_applies_with_no_rule(rig, service, snapshot, settings):
    service.refusal = 409, ""
    made = Stack(rig, service, TWO_PARENTS, None, settings=settings)
    service.answer_none()
    # With `-json`, Terraform's errors go to standard output too.
    first = start(rig, made.path, APPLY.replace("-no-color", "-json"))
    until(lambda: len(service.collisions) == 4 or first.poll() is not None)
    service.answer_all()
    assert transcript(rig, first) + session(rig, APPLY, folder=made.path) == snapshot
