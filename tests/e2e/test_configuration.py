"""Every command and library finds the same files, and says what it found."""

import json
import os
import shutil
import sys

import keylatch
import pytest
from rig import KEYLATCH, NODE_MODULES, TERRAFORMS, TOOLS, WRAPPER
from stacks import APPLY, REQUIRED, RULES, Stack, child, children, key_of

# Without learning, only a rule that was found can keep conflicts away.
ROOT_FILE = {"root": True, "learn": False, "rules": RULES}


@pytest.fixture
def stack(rig, api):
    return lambda *args, **options: Stack(rig, api, *args, **options)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize("source", ["folder", "git"])
@pytest.mark.parametrize("downloads", ["inside", "outside"])
@pytest.mark.parametrize(
    "command", [["apply"], ["run", "--all", "--non-interactive", "apply", "--"]]
)
def test_terragrunt_finds_the_files_above_its_unit(rig, api, source, downloads, command):
    module, live = rig.home / "module", rig.home / "live"
    write(module / "main.tf", REQUIRED + api_provider(api) + children())
    who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in ("init", "-q"), ("add", "-A"), (*who, "commit", "-qm", "files"):
        rig.run(module, "git", *words)
    address = f"git::file://{module}" if source == "git" else module
    write(live / "prod/unit/terragrunt.hcl", f'terraform {{\nsource = "{address}"\n}}\n')
    write(live / "keylatch.json", {"root": True, "learn": False})
    write(live / "prod/keylatch.json", RULES)
    env = {"TG_TF_PATH": WRAPPER}
    if downloads == "outside":
        env["TG_DOWNLOAD_DIR"] = rig.home / "downloads"
    start = live if "--all" in command else live / "prod/unit"
    output = rig.run(start, TOOLS / "terragrunt/bin/terragrunt", *command, "-auto-approve", **env)
    assert (api.conflicts, api.writes) == (0, 3)
    assert "1 rule from" in output


CDKTF_APP = """
const { App, TerraformResource, TerraformStack } = require("cdktf");
const app = new App();
const stack = new TerraformStack(app, "web");
new TerraformResource(stack, "a", { terraformResourceType: "null_resource" });
if (process.argv[1]) require("keylatch/cdktf").serialize(app, { at: process.argv[1] });
app.synth();
"""


@pytest.fixture
def synthesized_outside(rig):
    """Synthesizes a project whose file names a place, and returns the folder of its stack."""

    def synthesize(*at):
        project, stack = rig.home / "work/project", rig.home / "work/out/stacks/web"
        write(project / "cdktf.json", {})
        write(project / "keylatch.json", {"url": (rig.home / "team-locks").as_uri()})
        (rig.home / "node_modules").symlink_to(NODE_MODULES)
        stack.parents[1].mkdir()
        rig.run(project, "node", "-e", CDKTF_APP, *at, CDKTF_OUTDIR="../out")
        rig.run(stack, WRAPPER, "init")
        return stack

    return synthesize


@pytest.mark.parametrize("at", ["apply", "synth"])
def test_a_cdktf_stack_finds_its_project_or_is_refused(synthesized_outside, rig, at):
    stack = synthesized_outside(at)
    assert "team-locks" not in "".join(file.read_text() for file in stack.glob("*.json"))
    link = json.loads((stack / "keylatch.project.json").read_text())
    assert link == {"version": 1, "project": "../../../project", "has_url": True}
    assert "team-locks" in rig.run(stack, WRAPPER, *APPLY)

    shutil.rmtree(rig.home / "work/project")
    for command in (WRAPPER, *APPLY), (KEYLATCH, "run", "k", "--", "true"):
        assert "project names a store" in rig.run(stack, *command, ok=False)
    url = (rig.home / "other-locks").as_uri()
    assert url in rig.run(stack, WRAPPER, *APPLY, KEYLATCH_URL=url)


def test_without_serialize_the_project_that_runs_the_stack_counts(synthesized_outside, rig):
    stack = synthesized_outside()
    # So CDKTF's own command starts Terraform.
    script = f"(cd {stack} && exec {WRAPPER} {' '.join(APPLY)}); exit"
    assert "team-locks" in rig.run(rig.home / "work/project", "sh", "-c", script)


def api_provider(api):
    return f'provider "restapi" {{ uri = "{api.url}" }}\n'


def test_a_nearer_file_and_a_submodule_hide_nothing(stack, rig, api):
    write(rig.home / "repo/keylatch.json", ROOT_FILE)
    write(rig.home / "repo/sub/.git", "gitdir: elsewhere")
    made = stack(children(), [{"type": "null_resource", "key": []}], name="repo/sub/stack")
    assert made.run().startswith(f'keylatch: 2 rules from "{made.path}/keylatch.json" and')
    assert (api.conflicts, api.writes) == (0, 3)


def test_the_file_beside_a_saved_plan_counts(stack, rig, api):
    made = stack(children(), None)
    write(rig.home / "artifact/keylatch.json", ROOT_FILE)
    made.run("plan", "-out=../artifact/plan")
    made.run("apply", "../artifact/plan")
    assert (api.conflicts, api.writes) == (0, 3)


def test_commands_and_libraries_lock_where_the_file_says(stack, rig):
    place = rig.home / "team locks"
    made = stack(child(), {"url": place.as_uri(), "rules": RULES})
    python = "import keylatch; print(keylatch.Locks.default().locked('k'))"
    node = f"console.log(require('{NODE_MODULES}/keylatch').Locks.default().locked('k'))"
    with keylatch.Locks.in_directory(place).lock("k", label="the test"):
        assert "the test" in rig.run(made.path, KEYLATCH, "status")
        assert "timed out" in rig.run(
            made.path, KEYLATCH, "run", "--timeout=0", "k", "--", "true", ok=False
        )
        for folder, is_held in (made.path, "true"), (rig.home, "false"):
            assert rig.run(folder, sys.executable, "-c", python).lower() == is_held + "\n"
            assert rig.run(folder, "node", "-e", node) == is_held + "\n"
    assert f"locking in {place.as_uri()}" in made.run()


def test_an_empty_url_is_refused_by_all_that_would_lock(stack, rig, api):
    made = stack(child(), None)
    for command in [
        (WRAPPER, *APPLY),
        (KEYLATCH, "run", "k", "--", "true"),
        (KEYLATCH, "status"),
        (sys.executable, "-c", "import keylatch; keylatch.Locks.default()"),
        ("node", "-e", f"require('{NODE_MODULES}/keylatch').Locks.default()"),
    ]:
        assert "set but empty" in rig.run(made.path, *command, ok=False, KEYLATCH_URL="")
    assert api.writes == 0
    made.run("plan", KEYLATCH_URL="")


def test_the_first_line_the_summary_and_the_report(stack, rig):
    made = stack(
        children() + 'resource "null_resource" "x" {}',
        [*RULES, {"type": "restapi_objet", "key": "path"}],
    )
    report = rig.home / "report.json"
    lines = rig.finish(made.start(KEYLATCH_REPORT=report)).splitlines()
    assert lines[0].startswith(f'keylatch: 2 rules from "{made.path}/keylatch.json"')
    assert lines[0].endswith(f'on this machine only, in "{rig.home}/.keylatch/locks"')
    assert lines[-2].startswith("keylatch: locked 3 of 4 changes, and waited ")
    assert lines[-1] == 'keylatch: your rule for "restapi_objet" matched no resource in this stack'
    saved = json.loads(report.read_text())
    assert (saved["changes"], saved["changes_locked"]) == (4, 3)
    assert saved["unmatched_rules"] == ["restapi_objet"] and saved["seconds_waited"] > 0
    assert (
        key_of("p") in made.run(*APPLY, "-destroy", KEYLATCH_LOG="debug").split("debug: Hold", 1)[1]
    )


def test_a_report_that_cannot_be_written_stops_the_apply_first(stack, api):
    assert "KEYLATCH_REPORT" in stack(child()).run(ok=False, KEYLATCH_REPORT="missing/report")
    assert api.writes == 0


def test_locking_can_be_switched_off(stack, rig, api):
    made = stack(child(), "not rules")
    output = made.run(KEYLATCH_LOCKING="off", KEYLATCH_REPORT=rig.home / "report")
    assert output.startswith("keylatch: nothing will be locked: KEYLATCH_LOCKING is off")
    assert json.loads((rig.home / "report").read_text())["not_locking"]
    assert "use on or off" in made.run(ok=False, KEYLATCH_LOCKING="false")


def test_a_broken_place_or_proxy_stops_only_those_who_asked_for_locks(stack, rig, api):
    made = stack(child())
    (rig.home / "file").touch()
    # Terraform's own sockets go elsewhere, so only the proxy is in trouble.
    no_temporary_folder = {"TMPDIR": "/no/such/folder", "PLUGIN_UNIX_SOCKET_DIR": "/tmp"}
    for broken, without_a_file in [
        ({"KEYLATCH_DIR": rig.home / "file/locks"}, "locking only within this command"),
        (no_temporary_folder, "nothing will be locked: cannot start the proxy"),
    ]:
        made.set_rules(RULES)
        assert "Nothing was changed" in made.run(ok=False, **broken)
        made.set_rules(None)
        assert without_a_file in made.run(**broken)
    assert api.writes == 1


def test_opentofu_is_found_when_it_is_the_only_one(rig, api):
    (rig.home / "bin").mkdir()
    (rig.home / "bin/tofu").symlink_to(TERRAFORMS["opentofu"])
    assert "OpenTofu" in Stack(rig, api, children(), PATH=rig.home / "bin").run()
    assert (api.conflicts, api.writes) == (0, 3)


def test_both_packages_ship_the_json_schema():
    for folder in os.path.dirname(keylatch.__file__), NODE_MODULES / "keylatch/lib":
        with open(os.path.join(folder, "keylatch.schema.json")) as file:
            assert json.load(file)["title"] == "keylatch.json"
