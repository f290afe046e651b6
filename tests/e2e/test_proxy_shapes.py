"""Each shape of configuration gives 409s without the proxy, and none with it."""

import json
import shutil

import pytest
from rig import serving, until
from stacks import APPLY, REQUIRED, RULES, Stack, child, children, key_of

CREATE_FIRST = "lifecycle { create_before_destroy = true }"
ALIASES = 'provider "restapi" {\n alias = "other"\n uri = "URL"\n}\n'
REPLACE = [f"-replace=restapi_object.c[{index}]" for index in range(3)]

# What is there already, what it becomes, further arguments, and the number of writes.
SHAPES = {
    "count": ("", children(), [], 3),
    "for_each": ("", child(name="${each.key}", more='for_each = toset(["a", "b", "c"])'), [], 3),
    "modules": ("", 'module "m" {\n source = "./child"\n count = 3\n name = count.index\n}', [], 3),
    "computed key": (
        "",
        'resource "null_resource" "p" {}' + children(parent="${null_resource.p.id}"),
        [],
        3,
    ),
    "aliases": (
        "",
        ALIASES + child("a") + child("b", name="b", more="provider = restapi.other"),
        [],
        2,
    ),
    "destroy": (children(), children(), ["-destroy"], 3),
    "rename": (child("old", name="old"), child("new", name="new"), [], 2),
    "create_before_destroy": (children(more=CREATE_FIRST), children(more=CREATE_FIRST), REPLACE, 6),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shape(stack, api, rig, shape):
    before, after, args, writes = SHAPES[shape]
    module = rig.home / "stack/child"
    module.mkdir(parents=True)
    (module / "main.tf").write_text(REQUIRED + 'variable "name" {}' + child(name="${var.name}"))
    made = stack(after.replace("URL", api.url))
    state = made.path / "terraform.tfstate"
    if before:
        made.write(before)
        made.run()
        made.write(after)
        shutil.copy(state, rig.home / "state")
    objects = dict(api.children)

    made.fails_with_409(*APPLY, *args)

    api.children, api.writes = objects, 0
    shutil.copy(rig.home / "state", state) if before else state.unlink()
    lock_file = (made.path / ".terraform.lock.hcl").read_bytes()
    output = made.run(*APPLY, *args)
    assert (api.conflicts, api.writes) == (0, writes)
    assert "Warning" not in output and "warning" not in output
    assert (made.path / ".terraform.lock.hcl").read_bytes() == lock_file
    assert made.locks.snapshot() == []


@pytest.mark.every_version
def test_parents_run_side_by_side(stack, api):
    made = stack(children(2, "p", "a") + children(2, "q", "b"))
    api.may_finish.clear()
    apply = made.start()
    until(lambda: api.busy == {"p", "q"})
    api.may_finish.set()
    made.rig.finish(apply)
    made.run("destroy", "-auto-approve")
    assert (api.conflicts, api.writes, api.children) == (0, 8, {})


def test_a_child_that_moves_holds_both_parents(stack):
    made = stack(child(parent="old"))
    made.run()
    made.write(
        child(
            parent="new",
            more='update_path = "/parents/old/children/a"\nread_path = "/parents/old/children/a"',
        )
    )
    with made.locks.lock(key_of("old")):
        apply = made.start()
        made.until_waiting(key_of("old"), apply)
        assert [entry.key for entry in made.locks.snapshot()] == [key_of("new"), key_of("old")]
    made.rig.finish(apply)


def test_two_stacks_take_turns(stack, api):
    first, second = stack(child(name="a"), name="first"), stack(child(name="b"), name="second")
    api.may_finish.clear()
    running = first.start()
    until(lambda: api.busy)
    assert "409" in second.run(ok=False, KEYLATCH_LOCKING="off")
    waiting = second.start()
    assert second.until_waiting(key_of("p"), waiting).label == f"restapi_object in {second.path}"
    api.may_finish.set()
    for apply in running, waiting:
        first.rig.finish(apply)
    assert (api.conflicts, len(api.children)) == (1, 2)


def test_a_script_holds_an_apply_back_on_protocol_5(stack):
    rules = [{"type": "null_*", "key": "triggers.parent"}]
    made = stack(
        'resource "null_resource" "x" { triggers = { parent = "/Subscriptions/S" } }', rules
    )
    with made.locks.lock("/subscriptions/s"):
        apply = made.start()
        made.until_waiting("/subscriptions/s", apply)
    made.rig.finish(apply)


@pytest.mark.every_version
def test_a_saved_plan_applies_wrapped_or_not(stack, api, terraform):
    made = stack(children())
    made.rig.run(made.path, terraform, "plan", "-out=plain")
    made.run("apply", "plain")
    assert (api.conflicts, api.writes) == (0, 3)
    made.write(children(4))
    made.run("plan", "-out=wrapped")
    made.rig.run(made.path, terraform, "apply", "wrapped")
    assert (api.conflicts, api.writes) == (0, 4)


def test_rules_in_the_stack_travel_in_a_saved_plan(stack, api):
    made = stack(children(), rules=None)
    carrier = made.path / "cdk.tf.json"
    carrier.write_text(json.dumps({"//": {"keylatch": {"version": 1, "rules": json.dumps(RULES)}}}))
    made.run("plan", "-out=plan")
    carrier.write_text(json.dumps({"//": {"keylatch": {"version": 2}}}))
    assert "upgrade keylatch" in made.run(ok=False)
    made.run("apply", "plan")
    assert (api.conflicts, api.writes) == (0, 3)


def test_aliases_reach_their_own_servers(stack, api):
    """One alias is used again after another has started."""
    with serving() as other:
        early = child("early", name="early", more="provider = restapi.other")
        middle = child("middle", name="middle", more="provider = restapi.late")
        late = child(
            "late",
            name="late",
            more="provider = restapi.other\ndepends_on = [restapi_object.middle]",
        )
        waits = f"""provider "restapi" {{
          alias   = "late"
          uri     = "{api.url}"
          timeout = 60 + length(restapi_object.early.id)
        }}"""
        stack(ALIASES.replace("URL", other.url) + waits + early + middle + late).run()
        names = [sorted(path.split("/")[-1] for path in server.children) for server in (api, other)]
    assert names == [["middle"], ["early", "late"]]


def test_the_rules_are_found_from_anywhere(rig, api):
    made = Stack(rig, api, children(), rules=None, name="repo/live/stack", TF_DATA_DIR="data")
    (rig.home / "keylatch.json").write_text("above the root")
    (rig.home / "repo/keylatch.json").write_text(
        "\ufeff" + json.dumps({"root": True, "rules": RULES}, indent=1).replace("\n", "\r\n")
    )
    folder, made.path = made.path, rig.home
    made.run(f"-chdir={folder}", *APPLY)
    (rig.home / "repo/keylatch.json").rename(rig.home / "named.json")
    made.run(f"-chdir={folder}", *APPLY, "-destroy", KEYLATCH_CONFIG="named.json")
    assert (api.conflicts, api.writes) == (0, 6)
    made.fails_with_409(f"-chdir={folder}", *APPLY)
