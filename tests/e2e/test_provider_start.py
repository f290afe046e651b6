"""A provider starts, and is stopped, as Terraform itself would have done it."""

import os
import signal
import subprocess
import threading

import pytest
from rig import TERRAFORMS, TOOLS, WRAPPER, until
from stacks import APPLY, Stack, child, children, session_of

[NULL] = TOOLS.glob("terraform/plugins/*/*/null/*/*/terraform-provider-*")
ONE = 'resource "null_resource" "one" {}\n'


def null_after(script):
    return f'#!/bin/sh\n{script}\nexec "{NULL}"\n'


def initialised(rig, name, text):
    folder = rig.home / name
    folder.mkdir()
    (folder / "main.tf").write_text(text)
    rig.run(folder, "terraform", "init")
    return folder


def pin(version):
    return f'terraform {{\nrequired_providers {{\nnull = {{ version = "{version}" }}\n}}\n}}\n'


def test_a_provider_that_serves_tls(rig, lists):
    made = lists(1)
    made.set_rules([{"type": "lists_entry", "key": "path"}])
    assert "locked 2 of 2 changes" in made.run()


def test_a_provider_has_terraforms_input(rig, publish):
    publish(null_after('test -e code || { read -r line; echo "$line" > code; }'))
    folder = initialised(rig, "stack", ONE)
    pipes = {"input": b"123456\n", "capture_output": True}
    subprocess.run([WRAPPER, *APPLY], cwd=folder, env=rig.env, check=True, **pipes)
    assert (folder / "code").read_text() == "123456\n"


def test_under_nohup_a_hangup_loses_nothing(rig, service):
    made = Stack(rig, service, children(3, "p${count.index}"), None)
    service.may_finish.clear()
    apply = rig.start(made.path, "nohup", WRAPPER, *APPLY)
    until(lambda: len(service.busy) == 3)
    os.killpg(apply.pid, signal.SIGHUP)
    service.may_finish.set()
    rig.finish(apply)
    assert len(made.addresses()) == 3


def test_terraform_may_be_for_another_platform(rig, publish):
    publish(null_after(""))
    folder = initialised(rig, "stack", ONE)
    [package] = folder.glob(".terraform/providers/*/*/*/*/*")
    package.rename(package.with_name("darwin_amd64"))
    emulated = rig.home / "emulated"
    emulated.write_text('#!/bin/sh\necho \'{"platform": "darwin_amd64"}\'\n')
    emulated.chmod(0o755)
    assert "; locking on" in rig.run(folder, WRAPPER, *APPLY, KEYLATCH_TERRAFORM=emulated)
    assert "is not installed" in rig.run(folder, WRAPPER, *APPLY, ok=False)


def test_stop_reaches_a_provider_that_is_logging_in(rig, service):
    may_log_in = threading.Event()
    service.on_read = lambda path: may_log_in.wait() and None
    made = Stack(rig, service, child(), None, settings='test_path = "/login"')
    log = rig.home / "log"
    apply = made.start("plan", TF_LOG_PROVIDER="trace", TF_LOG_PATH=log)
    try:
        until(lambda: service.reads)
        os.killpg(apply.pid, signal.SIGINT)
        until(lambda: "StopProvider" in log.read_text())
    finally:
        may_log_in.set()
    rig.finish(apply, ok=False)


@pytest.mark.parametrize(
    ("constraint", "is_initialised", "versions"),
    [("1.0.0", True, {"1.0.0"}), ("1.0.0", False, set()), (">= 1.0.0", False, {"2.0.0"})],
)
def test_an_inner_stack_gets_its_own_version_or_none(
    rig, publish, constraint, is_initialised, versions
):
    for version in "1.0.0", "2.0.0":
        publish(null_after(f"echo {version} >> started"), version=version)
    inner = initialised(rig, "inner", pin(constraint) + ONE)
    (inner / "started").write_text("")
    if not is_initialised:
        (inner / ".terraform.lock.hcl").unlink()
    command = f"cd {inner} && terraform init && terraform apply -auto-approve -no-color"
    if is_initialised:
        command = command.replace("terraform init && ", "")
    provisioned = ONE.replace("{}", f'{{\nprovisioner "local-exec" {{ command = "{command}" }}\n}}')
    outer = initialised(rig, "outer", pin("2.0.0") + provisioned)
    output = rig.run(outer, WRAPPER, *APPLY, ok=bool(versions))
    assert set((inner / "started").read_text().split()) == versions
    assert versions or "run keylatch-terraform here too" in " ".join(output.split())


def test_a_test_keeps_only_the_providers_of_its_current_run(rig, service):
    body = 'variable "n" {}\n' + child(name="a").replace("{ id =", "{ n = var.n, id =")
    made = Stack(rig, service, body, None, KEYLATCH_TERRAFORM=TERRAFORMS["terraform"])
    runs = "".join(f'run "r{n}" {{\nvariables {{ n = {n} }}\n}}\n' for n in range(6))
    (made.path / "main.tftest.hcl").write_text(runs)

    def wait_in_the_last_run(write):
        if b'"n":5' in write.body:
            service.busy.add("last")
            service.may_finish.wait()
        service.commit(write)

    service.on_write = wait_in_the_last_run
    service.may_finish.clear()
    test = made.start("test")
    until(lambda: service.busy or test.poll() is not None)
    until(lambda: sum("terraform-provider" in each for each in session_of(test).values()) <= 3)
    service.may_finish.set()
    rig.finish(test)
