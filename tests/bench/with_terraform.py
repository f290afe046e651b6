"""Real Terraform, with and without the proxy, and the cost of the ordering pass."""

import json
import os
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import four_by_ten
from common import is_wanted, memory_of, row, timed
from rig import KEYLATCH, TOOLS, WRAPPER, Rig, packed_mirror
from servers import S3
from stacks import APPLY, session_of

NULL_RULES = [{"type": "null_resource", "key": "triggers.parent"}]


def nulls(count):
    rig = new_rig()
    (rig.home / "main.tf").write_text(
        f'resource "null_resource" "x" {{\n count = {count}\n'
        "triggers = { parent = count.index }\n}"
    )
    (rig.home / "keylatch.json").write_text(json.dumps(NULL_RULES))
    rig.run(rig.home, "terraform", "init")
    return rig


def added_by_proxy(rig, *flags):
    """In ms, to a whole apply."""

    def apply(program):
        (rig.home / "terraform.tfstate").unlink(missing_ok=True)
        return timed(lambda: rig.run(rig.home, program, *APPLY, *flags))

    return 1000 * (apply(WRAPPER) - apply("terraform"))


def processor_time(count):
    """Each contestant's seconds for an apply with no rule. They must print the same lines."""
    rig = nulls(count)
    (rig.home / "keylatch.json").unlink()
    printed = set()

    def apply(program):
        (rig.home / "terraform.tfstate").unlink(missing_ok=True)
        before = os.times()
        done = subprocess.run([program, *APPLY], cwd=rig.home, env=rig.env, capture_output=True)
        after = os.times()
        assert done.returncode == 0
        lines = re.sub(rb"after .*", b"", done.stdout).splitlines()
        printed.add(tuple(sorted(line for line in lines if b"elapsed]" not in line)))
        assert len(printed) == 1
        user = after.children_user - before.children_user
        return user + after.children_system - before.children_system

    return {"keylatch": partial(apply, WRAPPER), "unwrapped": partial(apply, "terraform")}


def peak_memory(rig, program, measure, **env):
    apply, peak = rig.start(rig.home, program, *APPLY, "-json", **env), 0
    os.set_blocking(apply.stdout.fileno(), False)
    while apply.poll() is None:
        peak = max(peak, measure(session_of(apply)))
        apply.stdout.buffer.read()
        time.sleep(0.02)
    assert apply.returncode == 0
    (rig.home / "terraform.tfstate").unlink()
    return peak


def of_proxy(processes):
    return memory_of(pid for pid, command in processes.items() if command.endswith(" proxy "))


def with_aws(s3):
    rig = Rig(Path(tempfile.mkdtemp(dir=base)), TOOLS / "aws-provider/plugins")
    skips = "".join(
        f"skip_{check} = true\n"
        for check in ("credentials_validation", "requesting_account_id", "metadata_api_check")
    )
    (rig.home / "main.tf").write_text(
        "".join(
            f"""provider "aws" {{
              alias = "{alias}"
              region = "us-east-1"
              s3_use_path_style = true
              {skips}
            }}
            resource "aws_s3_object" "{alias}" {{
              provider = aws.{alias}
              bucket = "{store.name}"
              key = "{alias}"
            }}\n"""
            for store in [s3.new_store()]
            for alias in "abc"
        )
    )
    (rig.home / "keylatch.json").write_text('[{"type": "aws_s3_object", "key": "bucket"}]')
    rig.run(rig.home, "terraform", "init")
    env = {**s3.env("", s3.port), "KEYLATCH_URL": None}
    # Not the program's own pages, which all its processes share.
    private = partial(memory_of, field="RssAnon")
    return {
        name: partial(peak_memory, rig, program, private, **env)
        for name, program in (("keylatch", WRAPPER), ("unwrapped", "terraform"))
    }


def order(count):
    """The whole command, on resources in tens that also refer to one another."""
    rig = new_rig()
    kids = {
        f"r{n}": {"parent": f"${{pa.p{n // 10}.id}}", "in": f"x-${{kid.r{n // 2}.id}}"}
        for n in range(1, count)
    }
    config = {"resource": {"kid": kids, "pa": {f"p{n}": {} for n in range(count // 10)}}}
    (rig.home / "main.tf.json").write_text(json.dumps(config, indent=2))
    (rig.home / "rules.json").write_text('[{"type": "kid", "key": "parent"}]')
    return timed(
        lambda: rig.run(
            rig.home, KEYLATCH, "order", "main.tf.json", "--rules", "rules.json", "--write"
        )
    )


def synth_aws_cdk(ordered):
    import aws_cdk
    from keylatch.aws_cdk import serialize

    app = aws_cdk.App(outdir=tempfile.mkdtemp(dir=base))
    stack = aws_cdk.Stack(app, "s")
    for n in range(500):
        aws_cdk.CfnResource(
            stack, f"R{n}", type="AWS::EC2::Route", properties={"RouteTableId": f"rtb-{n // 10}"}
        )
    return timed(
        lambda: (
            ordered and serialize(app, rules=[{"type": "AWS::EC2::Route", "key": "RouteTableId"}]),
            app.synth(),
        )
    )


def new_rig():
    return Rig(Path(tempfile.mkdtemp(dir=base)), mirror)


def alone(where, workload, unit, run, most, rounds, **options):
    row(where, workload, unit, {"keylatch": run}, {"at most": most}, rounds, **options)


with tempfile.TemporaryDirectory() as base, S3() as s3:
    mirror = packed_mirror(Path(base, "mirror"))
    four_by_ten.rows(new_rig)

    one, many = nulls(1), nulls(300)
    alone(
        "Terraform",
        "added by the proxy to an apply of one resource",
        "ms",
        partial(added_by_proxy, one),
        50,
        15,
        on_page=True,
    )
    # Each resource is validated twice, planned twice and applied.
    alone(
        "Terraform",
        "added by the proxy to a call",
        "ms",
        lambda: added_by_proxy(many, "-parallelism=1") / 1500,
        1,
        5,
    )
    alone(
        "Terraform",
        "the proxy's memory",
        "MB",
        partial(peak_memory, many, WRAPPER, of_proxy),
        50,
        1,
    )
    if is_wanted(workload := "processor time for 2,000 resources with no rule"):
        runs = processor_time(2000)
        row("Terraform", workload, "s", runs, {"unwrapped": 1 / 1.1}, 2, on_page=True)
    if is_wanted(workload := "peak memory with three aws aliases"):
        row("Terraform", workload, "MB", with_aws(s3), {"unwrapped": 1 / 1.6}, 3, on_page=True)

    alone("Terraform", "`keylatch order`, 10,000 resources", "s", partial(order, 10_000), 1, 3)
    alone(
        "AWS CDK",
        "added to a Python synth of 500 resources",
        "s",
        lambda: synth_aws_cdk(True) - synth_aws_cdk(False),
        1,
        3,
    )
