"""The proxy is never worse than plain Terraform."""

import json
import os
import signal
import subprocess

import pytest
from rig import TOOLS, WRAPPER, until
from stacks import APPLY, child, children, key_of, read_until, session_of

[RESTAPI] = TOOLS.glob("terraform/plugins/*/*/restapi/*/*/terraform-provider-*")


def providers_of(apply):
    return [pid for pid, command in session_of(apply).items() if "terraform-provider-" in command]


def test_a_changed_provider_is_refused(stack, api):
    made = stack(child())
    [binary] = made.path.glob(".terraform/providers/*/*/restapi/*/*/terraform-provider-*")
    with binary.open("ab") as file:
        file.write(b"changed")
    assert "does not match any of the checksums" in made.run(ok=False)
    assert api.writes == 0


def test_a_version_constraint_still_holds(stack, api):
    made = stack(child())
    main = made.path / "main.tf"
    main.write_text(main.read_text().replace('restapi" }', 'restapi", version = "< 1.0" }'))
    assert "version constraints" in made.run(ok=False)
    assert api.writes == 0


def test_ctrl_c_ends_every_wait_and_leaves_the_state_whole(stack, api):
    made = stack(children(2))
    made.run()
    state = made.path / "terraform.tfstate"
    before = json.loads(state.read_text())["resources"]
    made.write(children(5).replace("jsonencode({", "jsonencode({ v = 2,"))
    with made.locks.lock(key_of("p")):
        apply = made.start()
        made.until_waiting(key_of("p"), apply)
        os.killpg(apply.pid, signal.SIGINT)
        made.rig.finish(apply, ok=False)
    assert (api.writes, json.loads(state.read_text())["resources"]) == (2, before)
    assert made.locks.snapshot() == []


def test_no_process_outlives_terraform(stack, api):
    made = stack(children())
    api.may_finish.clear()
    apply = made.start()
    until(lambda: api.busy)
    assert providers_of(apply)
    apply.kill()
    made.rig.finish(apply, ok=False)
    until(lambda: not session_of(apply))
    assert made.locks.snapshot() == []


def test_providers_die_with_the_proxy(stack, api):
    made = stack(children())
    api.may_finish.clear()
    apply = made.start()
    until(lambda: api.busy)
    [proxy] = [pid for pid, command in session_of(apply).items() if command.endswith(" proxy ")]
    os.kill(proxy, signal.SIGKILL)
    made.rig.finish(apply, ok=False)
    until(lambda: not session_of(apply))


def test_logs_arrive_when_asked_for(stack):
    made = stack(child())
    assert "provider.terraform-provider-restapi" in made.run(TF_LOG="trace")
    log = made.path / "log"
    assert "provider." not in made.run(*APPLY, "-destroy", TF_LOG_PROVIDER="trace", TF_LOG_PATH=log)
    assert "ApplyResourceChange" in log.read_text()
    assert "provider." not in made.run()


def test_a_crash_shows_its_trace(stack, api):
    made = stack(child())
    api.may_finish.clear()
    apply = made.start()
    until(lambda: api.busy)
    for pid in providers_of(apply):
        os.kill(pid, signal.SIGABRT)
    output = made.rig.finish(apply, ok=False)
    assert "has crashed" in output and "goroutine" in output
    assert made.locks.snapshot() == []


@pytest.mark.parametrize(("answer", "code", "writes"), [("yes", 0, 3), ("no", 1, 0)])
def test_the_prompt_and_the_exit_code(stack, api, terraform, answer, code, writes):
    made = stack(children())
    env = {**made.rig.env, "KEYLATCH_TERRAFORM": str(terraform)}
    done = subprocess.run(
        [WRAPPER, "apply"],
        cwd=made.path,
        env=env,
        input=answer + "\n",
        capture_output=True,
        text=True,
    )
    assert "Enter a value" in done.stdout
    assert (done.returncode, api.writes) == (code, writes)


def test_the_users_own_reattached_provider_keeps_working(stack, api, terraform):
    made = stack(
        child() + 'resource "null_resource" "x" {}',
        [{"type": "null_resource", "key": []}, {"type": "restapi_object", "key": "path"}],
    )
    cookie = {
        "TF_PLUGIN_MAGIC_COOKIE": "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2"
    }
    with subprocess.Popen(
        [RESTAPI], env=cookie, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as provider:
        try:
            address = {"Network": "unix", "String": provider.stdout.readline().split("|")[3]}
            entry = {
                "Protocol": "grpc",
                "ProtocolVersion": 6,
                "Pid": provider.pid,
                "Test": True,
                "Addr": address,
            }
            with made.locks.lock("null_resource"):
                apply = made.start(TF_REATTACH_PROVIDERS=json.dumps({"hashicorp/restapi": entry}))
                made.until_waiting("null_resource", apply)
                assert not any("restapi" in command for command in session_of(apply).values())
            assert "its resources are not locked" in made.rig.finish(apply)
        finally:
            provider.kill()
    assert api.writes == 1


def test_dev_overrides_keep_working_and_are_locked(stack, api, rig):
    made = stack(children())
    [binary] = made.path.glob(".terraform/providers/*/*/restapi/*/*/terraform-provider-*")
    binary.write_text("the override must run instead")
    override = f'dev_overrides {{ "hashicorp/restapi" = "{RESTAPI.parent}" }}\n filesystem_mirror'
    rig.config.write_text(rig.config.read_text().replace("filesystem_mirror", override))
    (made.path / ".terraform.lock.hcl").unlink()
    made.run()
    assert (api.conflicts, api.writes) == (0, 3)


@pytest.mark.parametrize("wrapped", [True, False])
def test_terraform_inside_a_provisioner(stack, api, terraform, wrapped):
    inner = stack(children(parent="q"), name="inner")
    command = (
        f"{WRAPPER if wrapped else terraform} -chdir={inner.path} apply -auto-approve -no-color"
    )
    outer = stack(child(more=f'provisioner "local-exec" {{ command = "{command}" }}'))
    output = outer.run(ok=wrapped)
    assert (api.conflicts, api.writes) == (0, 4 if wrapped else 1)
    assert wrapped or "through a provisioner" in output


def test_a_long_wait_says_who_is_in_the_way_and_hints_once(stack):
    made = stack(children(4))
    with made.locks.lock(key_of("p"), label="migration"):
        apply = made.start(*APPLY, "-parallelism=3")
        output = read_until(apply, "is waiting for")
        assert f'"migration" in process {os.getpid()}' in output
    assert (output + made.rig.finish(apply)).count("raise_parallelism") == 1
