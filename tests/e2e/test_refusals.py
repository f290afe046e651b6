"""A rule that cannot be kept stops the command before any change, and never after the first."""

import pytest
from hcp import CLOUD, serving_hcp
from rig import until
from stacks import APPLY, RULES, Stack, child, children, key_of

ONLY_TEAMS = [{"type": "restapi_object", "key": "path", "match": "^/parents/(team-[a-z]+)/"}]
REPLACE = (*APPLY, "-replace=restapi_object.c")


@pytest.fixture
def newest(rig, api):
    """Makes a stack for the newest Terraform alone."""
    return lambda *args: Stack(rig, api, *args)


@pytest.mark.parametrize(
    ("type_name", "path", "missing"),
    [
        ("restapi_object", "paht", "paht"),
        ("null_resource", "trigers.parent", "trigers"),
        # No resource here has this block, so only the schema can tell.
        ("restapi_object", "read_search.serach_key", "serach_key"),
    ],
)
def test_a_missing_attribute_fails_the_plan(stack, api, type_name, path, missing):
    second = 'resource "null_resource" "x" { triggers = { parent = restapi_object.c.id } }'
    made = stack(child() + second, [{"type": type_name, "key": path}])
    for command in ("plan", "-no-color"), APPLY:
        assert f'there is no "{missing}". It has: ' in made.run(*command, ok=False)
    assert api.writes == 0


def test_a_replacement_that_a_rule_does_not_fit_is_not_begun(stack, api, terraform):
    made = stack(child(parent="team-red"), ONLY_TEAMS)
    made.run()
    made.write(child(parent="shared"))
    assert "does not match" in made.run(*REPLACE, ok=False)
    made.rig.run(made.path, terraform, "plan", "-replace=restapi_object.c", "-out=plan")
    assert "restapi_object.c: its key does not match" in made.run("apply", "plan", ok=False)
    assert api.writes == 1


def test_a_misfit_that_shows_only_halfway_gets_a_wider_key(stack, api):
    made = stack(child(parent="team-red"), ONLY_TEAMS)
    made.run()
    made.write('resource "null_resource" "p" {}' + child(parent="${null_resource.p.id}"))
    made.run("init")
    with made.locks.lock("restapi_object"):
        apply = made.start(*REPLACE)
        made.until_waiting("restapi_object", apply)
    assert "hold their type as their key" in made.rig.finish(apply)
    assert len(api.children) == 1
    made.run("destroy", "-auto-approve")
    assert api.children == {}


def test_a_rule_for_terraform_data_is_refused_only_where_there_is_some(newest, api):
    made = newest(child(), [{"type": "terraform_data", "key": []}])
    made.run()
    made.write(children() + 'resource "terraform_data" "x" {}')
    output = made.run(ok=False)
    assert "serialize" in output and "KEYLATCH_LOCKING=off" in output
    assert api.writes == 1


def test_remote_execution_refuses_a_rule_and_stops_nobody_else(newest, rig, api):
    with serving_hcp(rig, "remote") as hcp:
        made = newest(CLOUD + children())
        output = made.run(ok=False)
        assert "runs this command on another machine" in output and "serialize" in output
        assert not any("configuration-versions" in path for path in hcp.other_paths)
        made.set_rules(None)
        # The stand-in cannot run anything, but Terraform gets as far as asking it to.
        assert made.run(ok=False).startswith("keylatch: nothing will be locked")
        assert any("configuration-versions" in path for path in hcp.other_paths)
    assert api.writes == 0


def test_a_cloud_block_with_local_execution_is_locked_at_raised_parallelism(newest, rig, api):
    with serving_hcp(rig, "local"):
        made = newest(CLOUD + children(2, "p", "a") + children(2, "q", "b"))
        with made.locks.lock(key_of("p")), made.locks.lock(key_of("r")):
            made.write(
                CLOUD + children(12, "p", "a") + children(12, "r", "c") + children(2, "q", "b")
            )
            apply = made.start()
            # Far more changes wait than Terraform has slots by default.
            until(lambda: api.writes == 2 or apply.poll() is not None)
        rig.finish(apply)
    assert (api.conflicts, api.writes) == (0, 26)


def test_terraform_test_is_locked(newest, api):
    made = newest(children(), {"learn": False, "rules": RULES})
    (made.path / "main.tftest.hcl").write_text('run "a" {}\nrun "b" {}\n')
    assert "locked 6 of 6 changes" in made.run("test")
    assert (api.conflicts, api.writes, api.children) == (0, 6, {})


def test_an_action_holds_its_key_while_it_runs(newest, rig):
    action = """action "local_command" "wait" {
      config {
        command   = "sh"
        arguments = ["-c", "touch running; while [ -e running ]; do sleep 0.02; done"]
      }
    }"""
    made = newest(action, [{"type": "local_command", "key": "command"}])
    with made.locks.lock("sh"):
        apply = made.start(*APPLY, "-invoke=action.local_command.wait")
        made.until_waiting("sh", apply)
    until((made.path / "running").exists)
    assert made.locks.locked("sh")
    (made.path / "running").unlink()
    assert "locked 1 of 1 change" in rig.finish(apply)
