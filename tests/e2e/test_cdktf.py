"""The Python adapter. `tests/cdktf` has more on the pass's behaviour inside a real app."""

import importlib
import json

import keylatch
import pytest
from keylatch.cdktf import serialize, serialize_resources

RULES = [{"type": "kid", "key": "parent"}]

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.fixture(params=["cdktf", "cdktn"])
def cdk(request):
    return importlib.import_module(request.param)


@pytest.fixture
def app(cdk, tmp_path):
    return cdk.App(outdir=str(tmp_path))


def kid(cdk, scope, name, **options):
    resource = cdk.TerraformResource(scope, name, terraform_resource_type="kid", **options)
    resource.add_override("parent", "p")
    return resource


def edges(cdk, stack):
    kids = json.loads(cdk.Testing.synth(stack))["resource"]["kid"]
    short = lambda entry: "gate" if entry.startswith("terraform_data.") else entry  # noqa: E731
    return {
        name: [short(entry) for entry in body.get("depends_on", [])] for name, body in kids.items()
    }


def test_it_orders_at_synth_and_again_after_a_change(cdk, app):
    from constructs import Construct

    stack = cdk.TerraformStack(app, "s")
    a = kid(cdk, stack, "a")
    serialize(stack, rules=RULES)
    kid(cdk, Construct(stack, "group"), "z", depends_on=[a]).override_logical_id("z")
    assert edges(cdk, stack) == {"a": ["gate"], "z": ["kid.a"]}
    kid(cdk, stack, "b")
    assert edges(cdk, stack) == {"a": ["gate"], "b": ["kid.a"], "z": ["kid.a", "kid.b"]}
    assert "kid.b" in cdk.Testing.synth_hcl(stack)


def test_an_explicit_list(cdk, app):
    stack = cdk.TerraformStack(app, "s")
    serialize_resources([kid(cdk, stack, name) for name in "cab"], key="workspace", limit=2)
    assert edges(cdk, stack) == {"a": ["gate"], "b": ["gate"], "c": ["kid.a"]}


@pytest.mark.parametrize("linked", [False, True])
def test_stacks_that_share_a_key(cdk, app, tmp_path, linked):
    for name in ("two", "one"):
        kid(cdk, cdk.TerraformStack(app, name), "a")
    serialize(app, rules=RULES, stack_dependencies=linked)
    app.synth()
    two = json.loads((tmp_path / "manifest.json").read_text())["stacks"]["two"]
    assert (two["dependencies"], len(two["annotations"])) == ((["one"], 0) if linked else ([], 1))


def test_errors_fail_the_synth_and_name_the_construct(cdk, app):
    stack = cdk.TerraformStack(app, "s")
    many = kid(cdk, stack, "many", count=2)
    serialize(app, rules=RULES)
    with pytest.raises(RuntimeError, match=r"s/many: .* a loop in your own language"):
        app.synth()
    serialize(app, unordered=[many])
    app.synth()
    cdk.TerraformStack(app, "late")
    with pytest.raises(RuntimeError, match="late: this stack would not be ordered"):
        app.synth()


def test_bad_arguments_fail_at_once(cdk, app):
    with pytest.raises(keylatch.OrderError, match="no stack"):
        serialize(app)
    resource = kid(cdk, cdk.TerraformStack(app, "s"), "a")
    with pytest.raises(keylatch.OrderError, match="rule 1: key"):
        serialize(app, rules=[{"type": "kid"}])
    with pytest.raises(TypeError, match="token"):
        serialize_resources([resource], key=resource.get_string_attribute("id"))
    with pytest.raises(TypeError, match="construct"):
        serialize_resources(["a"], key="k")
