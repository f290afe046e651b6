import json
import os
import tempfile
import time
from pathlib import Path

from common import row
from keylatch.cdktf import serialize
from rig import COMMANDS, Rig, packed_mirror, serving

RULES = [{"type": "kid", "key": "parent"}]


def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def apply(base, mirror, *flags, **env):
    rig = Rig(Path(tempfile.mkdtemp(dir=base)), mirror)
    with serving() as api:
        stack = rig.synth("typescript", api, **env)
        rig.run(stack, "terraform", "init")
        return timed(lambda: rig.run(stack, "terraform", "apply", "-auto-approve", *flags))


def order(rig, count):
    """The whole command, on resources in tens that also refer to one another."""
    kids = {
        f"r{n}": {"parent": f"${{pa.p{n // 10}.id}}", "in": f"x-${{kid.r{n // 2}.id}}"}
        for n in range(1, count)
    }
    config = {"resource": {"kid": kids, "pa": {f"p{n}": {} for n in range(count // 10)}}}
    (rig.home / "main.tf.json").write_text(json.dumps(config, indent=2))
    (rig.home / "rules.json").write_text(json.dumps(RULES))
    command = (
        COMMANDS["wheel"]["keylatch"],
        "order",
        "main.tf.json",
        "--rules",
        "rules.json",
        "--write",
    )
    return timed(lambda: rig.run(rig.home, *command))


def synth(base, ordered):
    import cdktf

    app = cdktf.App(outdir=tempfile.mkdtemp(dir=base))
    stack = cdktf.TerraformStack(app, "s")
    for n in range(1000):
        resource = cdktf.TerraformResource(stack, f"r{n}", terraform_resource_type="kid")
        resource.add_override("parent", f"p{n // 10}")
    return timed(lambda: (ordered and serialize(app, rules=RULES), app.synth()))


os.environ["JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION"] = "1"
with tempfile.TemporaryDirectory() as base:
    mirror = packed_mirror(Path(base, "mirror"))
    runs = {
        "keylatch": lambda: apply(base, mirror),
        "-parallelism=1": lambda: apply(base, mirror, "-parallelism=1", SERIALIZE="no"),
    }
    row("Terraform", "applying 4 parents of 5 children", "s", runs, rounds=3)
    rig = Rig(Path(base), mirror)
    row(
        "Terraform",
        "`keylatch order`, 10,000 resources",
        "s",
        {"keylatch": lambda: order(rig, 10_000)},
        {"at most": 1},
        3,
    )
    row(
        "Terraform",
        "`keylatch order`, 100,000 resources",
        "s",
        {"keylatch": lambda: order(rig, 100_000)},
        rounds=3,
    )
    added = {"keylatch": lambda: synth(base, True) - synth(base, False)}
    row("Terraform", "added to a Python synth of 1,000 resources", "s", added, {"at most": 1}, 3)
