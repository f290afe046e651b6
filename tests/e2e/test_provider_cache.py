"""The "text file busy" failure and its cure, with real Terraform."""

import base64
import hashlib
import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import keylatch
import pytest
from rig import KEYLATCH, NODE_MODULES, ROOT, TOOLS, WRAPPER, Rig, until
from stacks import session_of

DOWNLOADED = "- Installing hashicorp/null"


@pytest.fixture(scope="session")
def lock_file(tmp_path_factory, mirror):
    rig = Rig(tmp_path_factory.mktemp("lock"), mirror)
    stack = rig.stack("stack")
    rig.run(stack, "terraform", "init")
    return (stack / ".terraform.lock.hcl").read_text()


def packages(rig, action="list"):
    return json.loads(rig.run(rig.home, KEYLATCH, "cache", action, "--json"))


def fake(rig, name, script):
    path = rig.home / name
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def test_unwrapped_an_init_breaks_on_a_running_provider(rig):
    first = rig.stack("first")
    rig.run(first, "terraform", "init")
    with rig.applying(first, "terraform"):
        assert "text file busy" in " ".join(
            rig.run(rig.stack("second"), "terraform", "init", "-no-color", ok=False).split()
        )


def test_wrapped_it_works_and_does_not_wait_for_the_apply(rig, commands):
    wrapper, first, second = commands["keylatch-terraform"], rig.stack("first"), rig.stack("second")
    rig.run(first, wrapper, "init")
    with rig.applying(first, wrapper):
        rig.run(second, wrapper, "init")
        rig.run(second, wrapper, "init", "-upgrade")
        rig.run(second, wrapper, "apply", "-auto-approve")
        assert packages(rig, "prune") == []
    [package] = packages(rig)
    assert len(package["stacks"]) == 2
    assert list((rig.cache / ".keylatch/tmp").iterdir()) == []


def test_the_store_format_is_pinned(rig, lock_file):
    rig.run(rig.stack("stack"), WRAPPER, "init")
    digest = base64.b64decode(re.search('"h1:(.*)"', lock_file)[1]).hex()
    store = rig.cache / ".keylatch"
    assert (store / "format").read_text() == "keylatch store 1\n"
    assert list(
        store.glob(f"packages/registry.terraform.io/hashicorp/null/*/*_*/{digest}/terraform-*")
    )
    assert [r.read_text() for r in store.glob("stacks/*")] == [
        f"{rig.home}/stack/.terraform/providers"
    ]
    (store / "format").write_text("keylatch store 2\n")
    assert "upgrade keylatch" in rig.run(rig.home / "stack", WRAPPER, "init", ok=False)


def test_six_cold_inits_download_once(rig, lock_file):
    """No Terraform runs until all six have found the store empty."""
    gate = f'touch at-gate; while [ ! -e "{rig.home}/go" ]; do sleep 0.02; done'
    gated = fake(rig, "gated", f'{gate}\nexec terraform "$@"')
    stacks = [rig.stack(f"s{n}", lock_file) for n in range(6)]
    inits = [rig.start(stack, WRAPPER, "init", KEYLATCH_TERRAFORM=gated) for stack in stacks]

    def count_at_gate():
        return sum((stack / "at-gate").exists() for stack in stacks)

    try:
        until(count_at_gate)
        locks = keylatch.Locks.in_directory(rig.cache / ".keylatch/locks")
        until(lambda: count_at_gate() + sum(len(key.waiters) for key in locks.snapshot()) == 6)
    finally:
        (rig.home / "go").touch()
    assert sum(DOWNLOADED in rig.finish(init) for init in inits) == 1


@pytest.mark.timeout(900)
def test_staggered_stacks_never_fail(rig, lock_file):
    """Cold and warm, without and with lock files. `make soak` raises the number of rounds."""

    def deploy(stack):
        rig.run(stack, WRAPPER, "init")
        rig.run(stack, WRAPPER, "apply", "-auto-approve")

    for turn in range(int(os.environ.get("STACK_ROUNDS", 4))):
        if turn % 2 == 0:
            shutil.rmtree(rig.cache / ".keylatch", ignore_errors=True)
        stacks = [rig.stack(f"s{turn}-{n}", lock_file if turn % 4 > 1 else None) for n in range(9)]
        first, early, late = stacks[0], stacks[1:5], stacks[5:]
        with ThreadPoolExecutor(9) as pool:
            beside_its_init = pool.map(deploy, early)
            rig.run(first, WRAPPER, "init")
            # These are certain to meet a provider that is running.
            with rig.applying(first, WRAPPER):
                list(pool.map(deploy, late))
            list(beside_its_init)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_init_that_was_killed_does_no_harm(rig, lock_file, moment):
    stack = rig.stack("stack", lock_file)
    steps = ['terraform "$@"', "touch stalled; sleep 100"]
    stalls = fake(rig, "stalls", "\n".join(steps if moment == "after" else steps[::-1]))
    init = rig.start(stack, WRAPPER, "init", KEYLATCH_TERRAFORM=stalls)
    until((stack / "stalled").exists)
    os.killpg(init.pid, signal.SIGKILL)
    rig.finish(init, ok=False)
    until(lambda: not session_of(init))
    rig.run(stack, WRAPPER, "init")
    packages(rig, "prune")
    assert list((rig.cache / ".keylatch/tmp").iterdir()) == []
    rig.run(stack, WRAPPER, "apply", "-auto-approve")
    assert len(packages(rig)) == 1


def test_a_damaged_entry_is_replaced(rig, lock_file):
    first = rig.stack("first", lock_file)
    rig.run(first, WRAPPER, "init")
    [binary] = rig.cache.glob(".keylatch/packages/**/terraform-provider-null*")
    binary.write_text("damaged")
    assert DOWNLOADED in rig.run(rig.stack("second", lock_file), WRAPPER, "init")
    rig.run(first, WRAPPER, "apply", "-auto-approve")


def test_a_lock_file_from_another_platform_never_writes_through(rig, lock_file, mirror):
    [archive] = mirror.glob("registry.terraform.io/**/terraform-provider-null*.zip")
    hashes = f'"h1:{"A" * 43}=", "zh:{hashlib.sha256(archive.read_bytes()).hexdigest()}"'
    first = rig.stack("first")
    rig.run(first, WRAPPER, "init")
    with rig.applying(first, WRAPPER):
        rig.run(rig.stack("second", re.sub('"h1:.*"', hashes, lock_file)), WRAPPER, "init")
    assert len(packages(rig)[0]["stacks"]) == 2


def test_chdir_a_data_directory_and_a_cache_from_the_settings_file(rig):
    rig.config.write_text(rig.config.read_text() + 'plugin_cache_dir = "${HOME}/cache"\n')
    stack, env = rig.stack("stack"), {"TF_PLUGIN_CACHE_DIR": None, "TF_DATA_DIR": "data"}
    rig.run(rig.home, WRAPPER, "-chdir=stack", "init", **env)
    rig.run(rig.home, WRAPPER, "-chdir=stack", "apply", "-auto-approve", **env)
    assert packages(rig)[0]["stacks"] == [f"{stack}/data/providers"]
    shutil.rmtree(stack)
    assert (len(packages(rig, "prune")), packages(rig)) == (1, [])


def test_everything_else_passes_through(rig, commands):
    wrapper = commands["keylatch-terraform"]
    for args in (["version", "-json"], ["--version"], ["init", "-help"]):
        assert rig.run(rig.home, wrapper, *args) == rig.run(rig.home, "terraform", *args)
    shutil.rmtree(rig.cache / ".keylatch")
    tofu = TOOLS / "opentofu/bin/tofu"
    assert "OpenTofu" in rig.run(rig.home, wrapper, "init", KEYLATCH_TERRAFORM=tofu)
    assert list(rig.cache.iterdir()) == []


def test_it_never_runs_itself(rig, commands):
    wrapper = commands["keylatch-terraform"]
    (rig.home / "terraform").symlink_to(wrapper)
    path = f"{rig.home}{os.pathsep}{rig.env['PATH']}"
    assert "Terraform v" in rig.run(rig.home, wrapper, "version", PATH=path)
    shim = fake(rig, "shim", f'"{wrapper}" "$@"')
    for subcommand in ("init", "version"):
        assert "calling itself" in rig.run(
            rig.home, wrapper, subcommand, ok=False, KEYLATCH_TERRAFORM=shim
        )


@pytest.mark.timeout(400)
def test_two_cdktf_deploys_at_once(rig):
    app = ROOT / "tests/cdktf/deploy-app.cjs"
    deploys = []
    for name in ("first", "second"):
        project = rig.home / name
        project.mkdir()
        settings = {
            "app": f"node {app}",
            "language": "typescript",
            "projectId": name,
            "sendCrashReports": "false",
        }
        (project / "cdktf.json").write_text(json.dumps(settings))
        command = (NODE_MODULES / ".bin/cdktf", "deploy", "--auto-approve")
        env = {
            "TERRAFORM_BINARY_NAME": "keylatch-terraform",
            "TF_PLUGIN_CACHE_DIR": None,
            "CI": "1",
        }
        deploys.append(rig.start(project, *command, **env, FLAGS=rig.home / name))
        # The second starts while the first is applying, and both apply at once.
        until(lambda: (project / "applying").exists() or deploys[-1].poll() is not None)  # noqa: B023
    for name in ("first", "second"):
        (rig.home / name / "go").touch()
    assert all("Apply complete" in rig.finish(deploy) for deploy in deploys)
    assert (rig.home / ".terraform.d/plugin-cache/.keylatch/packages").is_dir()


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_cdktfs_jest_plan_checks_on_four_workers(rig):
    """In a project like the one that CDKTF's TypeScript template makes."""
    project = ROOT / "tests/cdktf/template"
    jest = (NODE_MODULES / ".bin/jest", "--maxWorkers=4", f"--cacheDirectory={rig.home}/jest")
    assert "4 passed" in rig.run(project, *jest, TERRAFORM_BINARY_NAME="keylatch-terraform")
    assert len(packages(rig)[0]["stacks"]) == 8
    rig.run(project, NODE_MODULES / ".bin/ts-node", "main.ts", CDKTF_OUTDIR=rig.home / "out")
    assert "keylatch_" in (rig.home / "out/stacks/main/cdk.tf.json").read_text()


def test_opentofu_before_its_own_cache_lock_uses_the_store(rig):
    env = {"KEYLATCH_TERRAFORM": TOOLS / "opentofu-oldest/bin/tofu"}
    rig.run(rig.stack("stack"), WRAPPER, "init", **env)
    assert len(packages(rig)) == 1


@pytest.mark.parametrize("origin", ["a plain init", "an unpacked mirror"])
def test_inits_that_download_nothing_do_not_take_turns(rig, mirror, origin):
    if origin == "an unpacked mirror":
        rig.config.write_text(
            rig.config.read_text().replace(str(mirror), str(TOOLS / "terraform/plugins"))
        )
    first = rig.stack("first")
    rig.run(
        first,
        "terraform" if origin == "a plain init" else WRAPPER,
        "init",
        TF_PLUGIN_CACHE_DIR=None if origin == "a plain init" else rig.cache,
    )
    if origin == "an unpacked mirror":
        first = rig.stack("second", (first / ".terraform.lock.hcl").read_text())
    shows = fake(
        rig, "shows", f'"{KEYLATCH}" status --json --dir "{rig.cache}/.keylatch/locks" 2>/dev/null'
    )
    assert [
        entry["key"]
        for entry in json.loads(rig.run(first, WRAPPER, "init", KEYLATCH_TERRAFORM=shows))
    ] == ["store"]
