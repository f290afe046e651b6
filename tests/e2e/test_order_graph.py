"""Terraform itself judges what the ordering pass adds."""

import json
import random
import shutil

import pytest
from rig import KEYLATCH, ROOT

RULES = [{"type": "terraform_data", "key": "input.parent"}]
KID = {"input": {"parent": "p"}}
IMAGE = "data.terraform_remote_state.other.outputs.image"


@pytest.fixture
def write(rig):
    def write(files):
        for name, content in {"rules.json": RULES, **files}.items():
            (rig.home / name).parent.mkdir(exist_ok=True)
            (rig.home / name).write_text(
                content if isinstance(content, str) else json.dumps(content)
            )

    return write


@pytest.fixture
def order(rig):
    return lambda *args, **options: rig.run(
        rig.home, KEYLATCH, "order", "main.tf.json", "--rules", "rules.json", *args, **options
    )


def kids(**more_for_a):
    return {"resource": {"terraform_data": {"a": {**KID, **more_for_a}, "b": KID}}}


def uses(expression):
    return kids(triggers_replace=f"${{{expression}}}")


VALIDATION = {
    "default": "",
    "validation": {"condition": "${var.v != terraform_data.b.id}", "error_message": "No."},
}

# In each, `a` depends on `b`, against the order of their names.
REFERENCES = {
    "the resource prefix": {"main.tf.json": uses("resource.terraform_data.b.id")},
    "a validation": {"main.tf.json": {**uses("var.v"), "variable": {"v": VALIDATION}}},
    "a // key in a value": {
        "main.tf.json": kids(triggers_replace={"//": "${terraform_data.b.id}"})
    },
    "a local in HCL": {
        "main.tf.json": uses("local.l"),
        "other.tf": 'locals {\n l = "${[for r in [terraform_data.b] : r.id][0]}"\n}',
    },
    "a resource in JSON": {
        "main.tf.json": uses("terraform_data.c.id"),
        "other.tf.json": {
            "resource": {"terraform_data": {"c": {"depends_on": ["terraform_data.b"]}}}
        },
    },
    "a heredoc, with a BOM and CRLF": {
        "main.tf.json": uses("local.l"),
        "other.tf": "\ufefflocals {\r\n l = <<E\r\n${terraform_data.b.id}\r\nE\r\n}\r\n",
    },
    "an override file": {
        "main.tf.json": kids(),
        "override.tf": 'resource "terraform_data" "a" { triggers_replace = terraform_data.b.id }',
    },
}


@pytest.mark.parametrize("kind", REFERENCES)
def test_no_reference_is_missed(rig, write, order, kind):
    write(REFERENCES[kind])
    assert "1. terraform_data.b\n  2. terraform_data.a" in order("--write")
    rig.run(rig.home, "terraform", "graph", "-type=plan")


@pytest.mark.parametrize("seed", range(5))
def test_random_folders_get_no_cycle(rig, write, order, seed):
    rng, blocks, hcl = random.Random(seed), {}, []
    names = rng.sample([f"r{n}" for n in range(30)], 30)
    for position, name in enumerate(names):
        needs = [
            f"{rng.choice(['', 'resource.'])}terraform_data.{other}.id"
            for other in rng.sample(names[:position], min(position, 2))
        ]
        hcl.append(f"locals {{\n {name} = [{', '.join(needs)}]\n}}")
        blocks[name] = {
            "input": {"parent": rng.choice("pqr")},
            "triggers_replace": {rng.choice(["//", "x"]): f"${{local.{name}}}"},
        }
    write({"main.tf.json": {"resource": {"terraform_data": blocks}}, "locals.tf": "\n".join(hcl)})
    order("--write", "--strict")
    assert rig.run(rig.home, "terraform", "graph").count("keylatch_") > 3


def server(read="", through_module=""):
    return f"""data "terraform_remote_state" "other" {{
      backend = "local"
      config = {{ path = "other.tfstate" }}
      {read}
    }}
    resource "terraform_data" "server" {{ triggers_replace = {IMAGE} }}
    {through_module}"""


CONDITION = """lifecycle {
  postcondition {
    condition = self.outputs.image != local.id
    error_message = "No."
  }
}"""
NET = 'module "net" {\n source = "./net"\n x = terraform_data.a.id\n}\n'
READS = {
    "in a module that waits": (
        True,
        {
            "other.tf": NET + 'module "app" {\n source = "./app"\n depends_on = [module.net]\n}',
            "app/main.tf": server(),
        },
    ),
    "that waits for a module": (True, {"other.tf": server("depends_on = [module.net]", NET)}),
    "with a condition": (
        True,
        {"other.tf": server(CONDITION, "locals { id = terraform_data.a.id }")},
    ),
    "with a condition on nothing ordered": (
        False,
        {"other.tf": server(CONDITION, 'locals { id = "x" }')},
    ),
    "that waits for a member": (False, {"other.tf": server("depends_on = [terraform_data.a]")}),
    "in a module that only takes an input": (
        False,
        {"other.tf": NET.replace("./net", "./app"), "app/main.tf": server("", 'variable "x" {}')},
    ),
}


@pytest.mark.parametrize("kind", READS)
def test_it_refuses_exactly_where_terraform_would_replace_something(rig, write, order, kind):
    is_harmful, files = READS[kind]
    state = {
        "version": 4,
        "serial": 1,
        "lineage": "x",
        "outputs": {"image": {"value": "v1", "type": "string"}},
    }
    write(
        {
            "main.tf.json": kids(),
            "other.tfstate": state,
            "net/main.tf": 'variable "x" {}\noutput "x" { value = var.x }',
            **files,
        }
    )
    rig.run(rig.home, "terraform", "init")
    rig.run(rig.home, "terraform", "apply", "-auto-approve")
    said = order("--write", ok=not is_harmful)
    if is_harmful:
        assert "data.terraform_remote_state.other" in said and "allow deferred reads" in said
        assert json.loads((rig.home / "main.tf.json").read_text()) == kids()
        order("--write", "--allow-deferred-reads")
    assert ("must be replaced" in rig.run(rig.home, "terraform", "plan", "-no-color")) == is_harmful


ALIAS = {"function_name": "${aws_lambda_function.f.function_name}"}
LOOKALIKES = {
    "aliases of one function": {
        "aws_lambda_function": {"f": {}},
        "aws_lambda_alias": {"a": ALIAS, "b": ALIAS},
        "aws_lambda_function_event_invoke_config": {
            n: {"function_name": f"${{aws_lambda_alias.{n}.function_name}}"} for n in "ab"
        },
    },
    "no branch": {
        "github_repository_file": {
            "a": {"repository": "r"},
            "b": {"repository": "r", "branch": "main"},
        }
    },
    "another letter case": {
        "github_repository_file": {
            "a": {"repository": "r", "branch": "x"},
            "b": {"repository": "R", "branch": "x"},
        }
    },
}


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_two_ways_to_name_one_parent_make_one_chain(write, order, kind):
    write({"main.tf.json": {"resource": LOOKALIKES[kind]}, "rules.json": []})
    order("--write", "--strict")
    [chain] = json.loads(order("--format", "json"))["chains"]
    assert len(chain["members"]) == 2


def test_what_cannot_be_ordered_says_why(write, order):
    for content, why in [
        ({"name": "a package.json"}, "Terraform"),
        ('{"resource":{\xa0"x":{}}}', "non-breaking space"),
    ]:
        write({"main.tf.json": content})
        assert why in order("--check", ok=False)
    write({"main.tf.json": {"module": {"m": {"source": "./m"}}}})
    assert "inside a module" in order("--strict", ok=False)


def test_several_files_and_a_cdktf_folder(rig, write):
    (rig.home / "out/stacks").mkdir(parents=True)
    files = [f"out/stacks/{name}/cdk.tf.json" for name in "ab"]
    write(dict.fromkeys(files, kids()))
    order = (KEYLATCH, "order", "--rules", "rules.json")
    rig.run(rig.home, *order, *files, "--check", ok=False)
    rig.run(rig.home, *order, "out", "--write")
    assert list(json.loads(rig.run(rig.home, *order, *files, "--check", "--format=json"))) == files


def test_a_state_with_gates_of_version_1_plans_no_change_but_to_gates(rig, order):
    shutil.copytree(ROOT / "tests/samples/gates-1", rig.home, dirs_exist_ok=True)
    (rig.home / "state.json").rename(rig.home / "terraform.tfstate")
    order("--write")
    rig.run(rig.home, "terraform", "plan", "-out=plan")
    plan = json.loads(rig.run(rig.home, "terraform", "show", "-json", "plan"))
    actions = {each["name"]: each["change"]["actions"] for each in plan["resource_changes"]}
    gates = sorted(actions.pop(name) for name in list(actions) if name.startswith("keylatch_"))
    # Two keys of the sample name one parent, so their chains are joined.
    assert gates == [["delete"], ["no-op"], ["update"]]
    assert actions == {name: ["no-op"] for name in ("parent", *"abcde")}
