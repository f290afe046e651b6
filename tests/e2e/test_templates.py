"""CloudFormation templates as people write them: YAML, SAM and other transforms."""

import json
import subprocess

import pytest
from rig import KEYLATCH

SAM = "AWS::Serverless-2016-10-31"
QUEUE = {"Type": "AWS::SQS::Queue"}
TYPES = ["AWS::SQS::Queue", "AWS::Serverless::Function", "AWS::S3::Bucket"]


@pytest.fixture
def order(tmp_path):
    """Orders a template, and gives the exit code, what was said, and the text afterwards."""
    rules = [{"type": name, "key": [], "as": "all"} for name in TYPES]
    (tmp_path / "rules.json").write_text(json.dumps(rules))

    def order(text, name="template.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        command = [KEYLATCH, "order", name, "--rules", "rules.json", "--write"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stderr, (tmp_path / name).read_bytes().decode()

    return order


@pytest.fixture
def edges(order):
    def edges(resources, **sections):
        template = {"Transform": SAM, "Resources": resources, **sections}
        code, said, text = order(json.dumps(template), "template.json")
        assert code == 0, said
        ordered = json.loads(text)["Resources"]
        return {name: body["DependsOn"] for name, body in ordered.items() if "DependsOn" in body}

    return edges


def function(**properties):
    return {"Type": "AWS::Serverless::Function", "Properties": properties}


def tagged(value):
    return {**QUEUE, "Properties": {"Tags": [{"Key": "k", "Value": value}]}}


@pytest.mark.parametrize(
    "reference",
    [
        {"Ref": "B.Alias"},
        {"Ref": "BAliaslive"},
        {"Fn::GetAtt": "BRole.Arn"},
        {"Fn::Sub": "${B.Version}"},
        {"Ref": "ServerlessRestApi"},
        {"Ref": {"Fn::Sub": "B${Suffix}"}},
    ],
    ids=str,
)
def test_a_reference_to_what_sam_generates_makes_no_cycle(edges, reference):
    assert "B" not in edges({"A": tagged(reference), "B": function()})


def test_globals_count_for_every_function(edges):
    shared = {"Function": {"Environment": {"Variables": {"Q": {"Ref": "B"}}}}}
    assert edges({"A": function(), "B": QUEUE}, Globals=shared) == {"A": ["B"]}


def test_the_source_of_an_event_waits_for_its_function(edges):
    event = {"Type": "S3", "Properties": {"Bucket": {"Ref": "A"}}}
    resources = {"A": {"Type": "AWS::S3::Bucket"}, "B": function(Events={"Upload": event})}
    assert edges(resources) == {"A": ["B"]}


def test_an_api_and_its_functions_are_no_cycle(edges):
    events = {"Get": {"Type": "Api", "Properties": {"RestApiId": {"Ref": "Api"}}}}
    api = {"Type": "AWS::Serverless::Api", "Properties": {"Body": {"Fn::Sub": "${A.Arn}${B.Arn}"}}}
    resources = {"A": function(Events=events), "B": function(Events=events), "Api": api}
    assert edges(resources) == {"B": ["A"]}


def test_an_edge_is_left_out_only_if_a_reference_always_implies_it(edges):
    assert edges({"A": QUEUE, "B": tagged({"Fn::GetAtt": ["A", "Arn"]})}) == {}
    assert edges({"A": QUEUE, "B": tagged({"Fn::If": ["C", {"Ref": "A"}, ""]})}) == {"B": ["A"]}


@pytest.mark.parametrize(
    "hidden",
    [
        {"Transform": [SAM, "Macro"]},
        {"Globals": {"Fn::Transform": {"Name": "AWS::Include"}}},
    ],
    ids=str,
)
def test_a_transform_that_cannot_be_followed_is_refused(order, hidden):
    text = json.dumps({"Resources": {"A": QUEUE, "B": QUEUE}, **hidden})
    code, said, after = order(text, "template.json")
    assert (code, after) == (2, text) and "cannot see" in said


START = """\
# Größe ✓
Resources:
  Z: &topic {Type: AWS::SNS::Topic, Metadata: {Name: &z Z}}
  A: &queue
    Type: AWS::SQS::Queue  # naïve
"""
TYPE = "    Type: AWS::SQS::Queue\n"
B = "  B:\n" + TYPE
BEFORE_AND_AFTER = [
    (B, '  B:\n    DependsOn: ["A"]\n' + TYPE),
    ("  B: {Type: AWS::SQS::Queue}\n", '  B: {DependsOn: ["A"], Type: AWS::SQS::Queue}\n'),
    ("  B:\n    <<: *queue\n", '  B:\n    DependsOn: ["A"]\n    <<: *queue\n'),
    (B + "    DependsOn: Z  # why\n", B + '    DependsOn: ["Z", "A"]  # why\n'),
    (B + "    DependsOn: 'Z'  # why\n", B + '    DependsOn: ["Z", "A"]  # why\n'),
    (B + "    DependsOn: *z\n", B + '    DependsOn: ["Z", "A"]\n'),
    (B + "    DependsOn: [Z]\n", B + '    DependsOn: ["A", Z]\n'),
    (B + "    DependsOn: []\n", B + '    DependsOn: ["A"]\n'),
    (B + "    DependsOn:\n", B + '    DependsOn: ["A"]\n'),
    (B + "    DependsOn:\n    - Z\n", B + '    DependsOn:\n    - "A"\n    - Z\n'),
    (B + "    DependsOn:\n      - Z", B + '    DependsOn:\n      - "A"\n      - Z'),
    (B + "    Properties: {QueueName: !GetAtt A.QueueName}\n",) * 2,
    (B + "    Properties:\n      QueueName: !Sub\n        - ${X}\n        - X: !Ref A\n",) * 2,
]
SAVED = {
    "clean": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with a marker": lambda text: "---\n" + text,
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(("before", "after"), BEFORE_AND_AFTER)
def test_yaml_gains_its_edges_and_keeps_every_other_byte(order, saved, before, after):
    expected = SAVED[saved](START + after)
    for text in SAVED[saved](START + before), expected:
        code, said, written = order(text)
        assert (code, written) == (0, expected), said


LAUGHS = "".join(f"n{n + 1}: &n{n + 1} [*n{n}, *n{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (START + "  B: *queue\n", "B: its DependsOn cannot be set by itself"),
        (START + "\tB: x\n", "line 6"),
        (START + "  B:\n    Kind: x\n", "line 7"),
        (START + "---\n" + START, "one YAML document"),
        ("n0: &n0 x\n" + LAUGHS, "aliases stand for more than"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than"),
        ("a: b\n", "no CloudFormation template"),
    ],
    ids=range(7),
)
def test_yaml_that_cannot_be_ordered_is_left_as_it_is(order, text, why):
    code, said, written = order(text)
    assert (code, written) == (2, text)
    assert why in said
