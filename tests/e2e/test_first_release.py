"""The first release's own commands, beside today's, on the same stored data."""

import json
import random
import subprocess

import keylatch
import pytest
from rig import KEYLATCH, ROOT, WRAPPER, until

OLD = ROOT / "build/first-release/target/debug/keylatch"


@pytest.mark.parametrize(
    ("holder", "waiter"), [(OLD, KEYLATCH), (KEYLATCH, OLD)], ids=["old holds", "new holds"]
)
def test_they_exclude_each_other_in_a_directory(tmp_path, holder, waiter):
    locks, place = keylatch.Locks.in_directory(tmp_path), ("--dir", tmp_path)
    with subprocess.Popen([holder, "run", *place, "a", "b", "--", "cat"], stdin=subprocess.PIPE):
        until(lambda: locks.locked("b"))
        assert (
            subprocess.run([waiter, "run", *place, "--timeout=0", "b", "--", "true"]).returncode
            == 75
        )
        waiting = subprocess.Popen([waiter, "run", *place, "b", "--", "true"])
        until(lambda: locks.snapshot()[1].waiters)
    assert waiting.wait() == 0


def test_the_first_release_reads_a_claim_with_a_call_site_that_has_shrunk(tmp_path):
    locks = keylatch.Locks.in_directory(tmp_path, call_sites=True)
    with locks.lock(["a", "b"]):
        inner = locks.acquire("a", reentrant=True)
    with inner:
        assert [entry.key for entry in locks.snapshot()] == ["a"]
        status = subprocess.check_output([OLD, "status", "--dir", tmp_path, "--json"])
    assert [entry["key"] for entry in json.loads(status)] == ["a"]


def test_they_share_a_provider_store(rig):
    first = rig.stack("first")
    rig.run(first, OLD.with_name("keylatch-terraform"), "init")
    lock_file = (first / ".terraform.lock.hcl").read_text()
    for name, wrapper in ("second", WRAPPER), ("third", OLD.with_name("keylatch-terraform")):
        assert "from the shared cache" in rig.run(rig.stack(name, lock_file), wrapper, "init")
    for command in OLD, KEYLATCH:
        assert (
            len(json.loads(rig.run(rig.home, command, "cache", "list", "--json"))[0]["stacks"]) == 3
        )


@pytest.mark.parametrize("seed", range(40))
def test_a_stack_keeps_its_gates_and_its_order(tmp_path, seed):
    rng, resources = random.Random(seed), {"pa": {"x": {}, "y": {}}}
    parents = [
        "p",
        "/Subscriptions/S",
        "${pa.x.id}",
        "${pa.x.arn}",
        "${local.l}",
        "a-${pa.y.id}",
        "${var.v}",
        ["p", "q"],
    ]
    types = {
        "kid": "parent",
        "aws_appautoscaling_policy": "resource_id",
        "postgresql_grant": "database",
        "github_repository_file": "repository",
    }
    earlier = []
    for name in rng.sample(range(100), 25):
        kind = rng.choice(list(types))
        body = {
            types[kind]: rng.choice(parents),
            "uses": [f"${{{other}.id}}" for other in rng.sample(earlier, min(len(earlier), 2))],
        }
        resources.setdefault(kind, {})[f"r{name}"] = body
        earlier.append(f"{kind}.r{name}")
    (tmp_path / "rules.json").write_text(
        json.dumps([{"type": "kid", "key": "parent", "limit": rng.choice([1, 2])}])
    )
    written = []
    for command in OLD, KEYLATCH:
        (tmp_path / "main.tf.json").write_text(
            json.dumps(
                {"locals": {"l": "${pa.y.id}"}, "variable": {"v": {}}, "resource": resources},
                indent=2,
            )
        )
        subprocess.run(
            [command, "order", "main.tf.json", "--rules", "rules.json", "--write"],
            cwd=tmp_path,
            check=True,
            capture_output=True,
        )
        written.append((tmp_path / "main.tf.json").read_text())
    assert "keylatch_" in written[0] and written[0] == written[1]
