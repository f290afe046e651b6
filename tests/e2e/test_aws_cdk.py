"""Real AWS CDK apps. `tests/cdktf/aws-cdk.test.mjs` has more on the hook that they share."""

import json
import sys
from pathlib import Path

import keylatch
import pytest
from keylatch.aws_cdk import serialize, serialize_resources
from rig import KEYLATCH, ROOT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

EXAMPLE = ROOT / "examples/aws-cdk"
CHAINS = {
    "Route1": ["Route0"],
    "Route2": ["Route1"],
    "Profile1": ["Profile0"],
    "Profile2": ["Profile1"],
}


def edges(template):
    return {
        name: body["DependsOn"]
        for name, body in template["Resources"].items()
        if "DependsOn" in body
    }


@pytest.mark.parametrize(
    "app",
    [(sys.executable, EXAMPLE / "app.py"), ("node", EXAMPLE / "app.js")],
    ids=["python", "typescript"],
)
def test_the_example_synthesizes_and_cfn_lint_accepts_it(rig, app):
    rig.run(rig.home, *app, CDK_OUTDIR="out")
    template = rig.home / "out/network.template.json"
    assert edges(json.loads(template.read_text())) == CHAINS
    rig.run(rig.home, Path(sys.executable).parent / "cfn-lint", template)


def test_the_command_gives_the_same_chains_and_a_second_run_changes_nothing(rig):
    rig.run(rig.home, "node", EXAMPLE / "app.js", CDK_OUTDIR="out", SERIALIZE="no")
    template = rig.home / "out/network.template.json"
    (rig.home / "rules.json").write_text('[{"type": "AWS::EC2::Route", "key": "RouteTableId"}]')
    order = (KEYLATCH, "order", template, "--rules", "rules.json", "--strict")
    rig.run(rig.home, *order, "--check", ok=False)
    rig.run(rig.home, *order, "--write")
    rig.run(rig.home, *order, "--check")
    assert edges(json.loads(template.read_text())) == CHAINS


def test_a_users_own_test_sees_the_edges(tmp_path):
    from aws_cdk import App, Stack, assertions, aws_sqs

    stack = Stack(App(outdir=str(tmp_path)), "s")
    queues = [aws_sqs.Queue(stack, "A"), aws_sqs.CfnQueue(stack, "B"), aws_sqs.CfnQueue(stack, "C")]
    for _ in range(2):
        serialize_resources(queues, key="queues")
        serialize(stack, unordered=queues[2:])
    first = stack.get_logical_id(queues[0].node.default_child)
    assert edges(assertions.Template.from_stack(stack).to_json()) == {"B": [first]}

    with pytest.raises(keylatch.OrderError, match="rule 1: key"):
        serialize(stack, rules=[{"type": "AWS::SQS::Queue"}])
    for bad in "a", stack:
        with pytest.raises(TypeError, match="construct"):
            serialize_resources([bad], key="k")
