"""The wrapper's own failures, its summary and its report."""

import json
import os
import shutil
import subprocess

import pytest
from rig import WRAPPER, until
from stacks import APPLY, RULES, Stack, child, children, key_of, read_until


def report_in(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    "env",
    [
        {"KEYLATCH_CONFIG": "missing.json"},
        {"KEYLATCH_LOCKING": "perhaps"},
        {"KEYLATCH_TERRAFORM": "no-such-program"},
    ],
)
def test_a_failure_of_the_wrappers_exits_with_1(rig, env):
    plan = rig.start(rig.home, WRAPPER, "plan", "-detailed-exitcode", **env)
    assert rig.finish(plan, ok=False).startswith("keylatch: ")
    assert plan.returncode == 1


def test_an_apply_with_nothing_to_tell_has_only_the_first_line(rig, service):
    made = Stack(rig, service, children(3, "p${count.index}"), None)
    done = subprocess.run([WRAPPER, *APPLY], cwd=made.path, env=rig.env, capture_output=True)
    [line] = done.stderr.decode().splitlines()
    assert line.endswith(f'locking on this machine only, in "{rig.home}/.keylatch/locks"')


def test_a_remote_state_is_a_reason_to_name_a_store(rig, service):
    backend = f'terraform {{\nbackend "http" {{ address = "{service.url}/states/a" }}\n}}\n'
    assert "set KEYLATCH_URL" in Stack(rig, service, backend + child(), None).run()


def test_a_long_wait_names_the_holder_alone_and_is_in_the_report(rig, service):
    made = Stack(rig, service, children(4), KEYLATCH_REPORT=rig.home / "report.json")
    with made.locks.lock(key_of("p"), label="migration"):
        apply = made.start()
        notice = read_until(apply, "is waiting for").splitlines()[-1]
    rig.finish(apply)
    holder = f'"migration" in process {os.getpid()}'
    assert notice.startswith(f'keylatch: restapi_object is waiting for "{key_of("p")}", held by ')
    assert holder in notice and str(made.path) not in notice
    report = report_in(rig.home / "report.json")
    [wait] = report["waits"]
    assert wait["key"] == key_of("p") and wait["seconds"] >= 5 and holder in wait["behind"][0]
    assert (report["stack"], report["place"]) == (str(made.path), f"{rig.home}/.keylatch/locks")


def test_stacks_with_one_report_file_keep_each_others_reports(rig, service):
    (rig.home / "reports").mkdir()
    named = rig.home / "reports/keylatch.json"
    web = Stack(rig, service, children(2, "p"), name="web", KEYLATCH_REPORT=named)
    api = Stack(rig, service, children(3, "q"), name="api", KEYLATCH_REPORT=named)
    for apply in [web.start(), api.start()]:
        rig.finish(apply)
    assert sorted(report_in(file)["changes"] for file in named.parent.iterdir()) == [2, 3]
    for again in web, api:
        again.run()
        assert report_in(named)["stack"] == str(again.path)
        assert len(list(named.parent.iterdir())) == 2


def test_a_rule_is_called_unmatched_only_where_that_is_sure(rig, service):
    wrong = {"type": "restapi_objcet", "key": "path"}
    made = Stack(rig, service, child() + 'resource "null_resource" "x" {}', [*RULES, wrong])
    assert 'rule for "restapi_objcet" matched no resource' in made.run()

    made.set_rules(RULES)
    (rig.home / "keylatch.json").write_text('[{"type": "of_another_stack", "key": []}]')
    made.run("plan", "-out=plan", "-replace=null_resource.x")
    for args in ("apply", "plan"), (*APPLY, "-target=null_resource.x"):
        assert "matched no resource" not in made.run(*args)


def break_the_lock_directory(rig):
    shutil.rmtree(rig.home / ".keylatch")
    (rig.home / ".keylatch").touch()


def test_a_lock_directory_that_breaks_ends_the_apply_but_no_replacement(rig, service):
    made = Stack(rig, service, child(), KEYLATCH_REPORT=rig.home / "report.json")
    made.run()
    later = 'resource "null_resource" "x" { triggers = { a = restapi_object.c.create_response } }'
    made.write(child() + later)
    made.set_rules([*RULES, {"type": "null_resource", "key": []}])
    made.run("init")
    service.may_finish.clear()
    apply = made.start(*APPLY, "-replace=restapi_object.c")
    until(lambda: service.busy)
    break_the_lock_directory(rig)
    service.may_finish.set()
    output = " ".join(rig.finish(apply, ok=False).split())
    assert apply.returncode == 1 and "keys can no longer be held" in output
    assert len(service.objects) == 1 and made.addresses() == ["restapi_object.c"]
    report = report_in(rig.home / "report.json")
    assert (report["changes"], report["changes_locked"]) == (2, 1)
    assert report["lost_keys"] == [key_of("p")]
