"""The 409s from a shared parent, with real Terraform."""

import json

import pytest
from rig import APPS, COMMANDS, serving

APPLY = ("terraform", "apply", "-auto-approve")


@pytest.mark.parametrize("app", APPS)
def test_without_serialize_the_apply_fails(rig, app):
    with serving() as api:
        stack = rig.synth(app, api, SERIALIZE="no")
        rig.run(stack, "terraform", "init")
        assert "409" in rig.run(stack, *APPLY, ok=False)


@pytest.mark.timeout(400)
@pytest.mark.parametrize("app", [pytest.param("python", marks=pytest.mark.slow), "typescript"])
def test_with_it_every_kind_of_change_applies(rig, app):
    changes = [
        ("create", "a b c d e", 1, 20),
        ("rename the first and the last", "_ b c d z", 1, 16),
        ("add", "_ b bb c d z zz", 1, 8),
        ("remove", "b bb d z", 1, 12),
        ("update", "b bb d z", 2, 16),
        ("replace", "b bb d z", 2, 32),
    ]
    with serving() as api:
        for change, children, generation, writes in changes:
            stack = rig.synth(app, api, CHILDREN=children, GENERATION=generation)
            if change == "create":
                rig.run(stack, "terraform", "init")
            api.writes = api.most_parents_at_once = 0
            everyone = [f"restapi_object.{name}{n}" for name in children.split() for n in range(4)]
            rig.run(stack, *APPLY, *(f"-replace={one}" for one in everyone if change == "replace"))
            assert (api.conflicts, api.writes) == (0, writes), change
            assert len(api.children) == 4 * len(children.split())
            assert api.most_parents_at_once > 1
        rig.run(stack, *APPLY, "-destroy")
        assert (api.conflicts, api.children) == (0, {})


def test_the_command_orders_a_file_that_terraform_then_applies(rig):
    keylatch = COMMANDS["npm"]["keylatch"]
    rules = rig.home / "rules.json"
    rules.write_text(json.dumps([{"type": "restapi_object", "key": "path"}]))
    order = (keylatch, "order", "cdk.tf.json", "--rules", rules)
    with serving() as api:
        rig.run(rig.synth("typescript", api), *order, "--check")
        stack = rig.synth("typescript", api, SERIALIZE="no")
        rig.run(stack, *order, "--write")
        rig.run(stack, "terraform", "init")
        rig.run(stack, *APPLY)
        assert (api.conflicts, api.writes) == (0, 20)
