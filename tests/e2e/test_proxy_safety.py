"""The proxy is never worse than plain Terraform."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from rig import TOOLS, WRAPPER, serving, until
from stacks import (
    APPLY,
    Stack,
    child,
    children,
    key_of,
    session_of,
    tracing_to,
    until_providers_are_stopped,
)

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


@pytest.mark.every_version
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


def test_a_call_that_comes_after_ctrl_c_and_need_not_wait_is_passed_on(stack, api, tmp_path):
    # With one step at a time, the chain keeps the second provider behind the first one's change.
    chain = "".join(f"step{number + 1} = local.step{number}\n" for number in range(50))
    late = f"""
locals {{
  step0 = "{api.url}"
  {chain}
}}
provider "restapi" {{
  alias = "late"
  uri   = local.step50
}}
"""
    body = child() + late + child("late", "q", "late", "provider = restapi.late")
    api.may_finish.clear()
    log = tmp_path / "log"
    made = stack(body, {"raise_parallelism": False})
    apply = made.start(*APPLY, "-parallelism=1", **tracing_to(log))
    until(lambda: api.busy)
    os.killpg(apply.pid, signal.SIGINT)
    until_providers_are_stopped(log)
    api.may_finish.set()
    assert "Plugin error" not in made.rig.finish(apply, ok=False)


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
    open_files = [link.resolve() for link in Path(f"/proc/{proxy}/fd").iterdir()]
    [folder] = [file.parent for file in open_files if file.name == "owner"]
    os.kill(proxy, signal.SIGKILL)
    made.rig.finish(apply, ok=False)
    until(lambda: not session_of(apply))
    assert not folder.exists()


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
    made = stack(child() + 'resource "null_resource" "x" {}')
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
            reattach = json.dumps({"hashicorp/restapi": entry})
            assert "cannot be kept" in made.run(ok=False, TF_REATTACH_PROVIDERS=reattach)
            made.set_rules([{"type": "null_resource", "key": []}])
            with made.locks.lock("null_resource"):
                apply = made.start(TF_REATTACH_PROVIDERS=reattach)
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
    outer.run()
    assert (api.conflicts, api.writes) == (0, 4)


def test_plain_terraform_in_a_provisioner_gets_its_own_environment(stack, api, terraform):
    with serving() as other:
        inner = stack(child(), name="inner")
        main = inner.path / "main.tf"
        main.write_text(main.read_text().replace(f'uri = "{api.url}"', ""))
        command = f"REST_API_URI={other.url} {terraform} -chdir={inner.path} apply -auto-approve"
        stack(child(more=f'provisioner "local-exec" {{ command = "{command}" }}'), None).run()
        assert (api.writes, other.writes) == (1, 1)


def with_script_for_provider(rig, api, script):
    """A stack whose provider is a script that runs `script`, and then becomes the real provider."""
    provider = rig.home.joinpath("plugins", *RESTAPI.parts[-6:])
    provider.parent.mkdir(parents=True)
    provider.write_text(f'#!/bin/sh\n{script}\nexec "{RESTAPI}"\n')
    provider.chmod(0o755)
    return Stack(rig, api, child(), TF_CLI_ARGS_init=f"-plugin-dir={rig.home}/plugins")


def test_a_failure_of_our_own_is_shown_in_our_words(rig, api):
    starts_once = "test -e started && echo nonsense && exit; touch started"
    output = with_script_for_provider(rig, api, starts_once).run(ok=False)
    assert "keylatch: cannot start the provider" in output and "did not respond" not in output


def test_a_log_line_that_looks_like_a_crash_shows_no_log(rig, api):
    chatty = "printf 'SIGNING requests\\npanic: no\\ntoken: dummy-secret\\n' >&2"
    assert "dummy-secret" not in with_script_for_provider(rig, api, chatty).run()


def test_sigterm_behind_a_shim_loses_nothing(stack, api, rig, terraform):
    shim = rig.home / "shim"
    shim.write_text(f'#!/bin/sh\n{terraform} "$@"\nexit $?\n')
    shim.chmod(0o755)
    made = stack(children(2))
    api.may_finish.clear()
    apply = made.start(KEYLATCH_TERRAFORM=shim)
    until(lambda: api.busy)
    apply.terminate()
    assert apply.wait() == -signal.SIGTERM
    api.may_finish.set()
    apply.communicate()
    assert len(made.addresses()) == len(api.children) == 2


def test_a_low_limit_on_open_files_stalls_nothing(rig, api):
    aliases = "".join(
        f'provider "null" {{ alias = "a{n}" }}\n'
        f'resource "null_resource" "r{n}" {{ provider = null.a{n} }}\n'
        for n in range(20)
    )
    made = Stack(rig, api, aliases)
    rig.run(made.path, "sh", "-c", f"ulimit -Sn 64 && exec {WRAPPER} apply -auto-approve")
