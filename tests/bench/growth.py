"""What ten times the work costs. Each case returns the processor time that `n` takes."""

import asyncio
import gc
import hashlib
import json
import random
import resource
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import keylatch
from common import row, timed
from rig import KEYLATCH, NODE_MODULES


def used(job):
    def so_far():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    gc.collect()
    before = so_far()
    job()
    return so_far() - before


def tasks(body, n):
    async def main():
        locks = keylatch.Locks()
        kept = locks.lock("k", shared=True)
        await asyncio.gather(
            *(body(locks, kept, number) for number in range(n)), return_exceptions=True
        )

    return used(lambda: asyncio.run(main()))


async def pairs(locks, _, number):
    async with locks.lock(f"user{number // 2}"):
        await asyncio.sleep(0)
        async with locks.lock([f"account{random.randrange(100)}" for _ in "ab"]):
            await asyncio.sleep(0)


async def deadlocks(locks, *_):
    async with locks.lock("k"):
        await asyncio.sleep(0)
        await locks.acquire_async("k")


async def one_request(_, kept, __):
    async with kept:
        await asyncio.sleep(0)


def busy_map(n):
    async def main():
        locks, keys = keylatch.Locks(), list(map(str, range(n)))
        guards = list(map(locks.acquire, keys))
        batch = asyncio.create_task(locks.map_async(lambda _: asyncio.sleep(0), keys, key=str))
        for guard in guards:
            await asyncio.sleep(0)
            guard.release()
        await batch

    return used(lambda: asyncio.run(main()))


def in_node(set_up, work, n):
    code = f"""const locks = new (require("keylatch").Locks)({{ warnAfterMs: null }});
      const keys = Array.from({{ length: {n} }}, (_, n) => "k" + n); {set_up};
      const before = process.cpuUsage();
      ({work}).then(() => process.cpuUsage(before))
        .then(({{ user, system }}) => console.log(String(user + system)));"""
    return float(subprocess.check_output(["node", "-e", code], cwd=NODE_MODULES.parent))


aborted_map = partial(
    in_node,
    "keys.forEach((key) => locks.tryAcquire(key)); const abort = new AbortController();"
    "const work = locks.map(keys, () => {}, { key: String, signal: abort.signal })",
    "abort.abort(), work.catch(() => {})",
)
leases = partial(
    in_node,
    "",
    'Promise.all(keys.map(() => locks.run("k", () => new Promise(setImmediate), { leaseMs: 50 })))',
)


def command(*args):
    return used(lambda: subprocess.run([KEYLATCH, *args], check=True, capture_output=True))


def local_map(as_expression, n):
    tables = {f"k{number}": f"t{number % 100}" for number in range(n)}
    local = f"${{merge(var.more, {json.dumps(tables)})}}" if as_expression else tables
    routes = {name: {"table": f'${{local.m["{name}"]}}'} for name in tables}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.tf.json").write_text(
            json.dumps({"locals": {"m": local}, "resource": {"route": routes}})
        )
        Path(folder, "rules.json").write_text('[{"type": "route", "key": "table"}]')
        return command("order", f"{folder}/main.tf.json", "--rules", f"{folder}/rules.json")


def prune(n):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, ".keylatch")
        package = store / "packages/h/n/p/1.0.0/linux_amd64" / ("0" * 64)
        for made in package, store / "stacks", *(store / f"tmp/init-{k}" for k in range(n // 20)):
            made.mkdir(parents=True)
        (store / "format").write_text("keylatch store 1\n")
        for providers in (Path(folder, f"s{number}/providers") for number in range(n)):
            (providers / "h/n/p/1.0.0").mkdir(parents=True)
            (providers / "h/n/p/1.0.0/linux_amd64").symlink_to(package)
            (store / "stacks" / hashlib.sha256(bytes(providers)).hexdigest()[:32]).write_text(
                str(providers)
            )
        return command("cache", "prune", "--dir", folder)


def claims(shared, n, clock=used):
    with tempfile.TemporaryDirectory() as folder:
        locks, guards = keylatch.Locks.in_directory(folder), []
        cost = clock(
            lambda: guards.extend(
                locks.acquire("k" if shared else str(k), shared=shared) for k in range(n)
            )
        )
        for guard in guards:
            guard.release()
        return cost


CASES = {
    "tasks that ask for two keys while they hold one": (partial(tasks, pairs), 2000),
    "tasks that each get a `DeadlockError`": (partial(tasks, deadlocks), 2000),
    "tasks in one kept request": (partial(tasks, one_request), 5000),
    "items of a `map_async` over busy keys": (busy_map, 2000),
    "items of an aborted `map` in Node": (aborted_map, 5000),
    "waiters with leases in Node": (leases, 3000),
    "keys from a local map": (partial(local_map, False), 2000),
    "keys from a local expression": (partial(local_map, True), 2000),
    "stacks in `cache prune`": (prune, 300),
    "claims in a directory": (partial(claims, False), 300),
    "shared claims in a directory": (partial(claims, True), 300),
}

# CPython's cycle collector makes many tasks dearer, lock or no lock.
gc.disable()
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
for name, (case, n) in CASES.items():
    ratio = {"keylatch": lambda case=case, n=n: case(10 * n) / case(n)}
    row("Growth", f"{10 * n:,} {name}, against {n:,}", "times", ratio, {"at most": 20}, 3)
row(
    "Python, a directory",
    "1,000 shared claims",
    "s",
    {"keylatch": partial(claims, True, 1000, timed)},
    {"at most": 1},
    3,
)
