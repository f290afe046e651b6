"""With `--targets`, only the comparisons that have targets."""

import asyncio
import gc
import logging  # noqa: F401  Real programs have it loaded, and keylatch then checks its level.
import os
import random
import signal
import subprocess
import sys
import threading
import time
import timeit
from collections import defaultdict
from functools import partial

import aiologic
import keylatch
from common import row
from oslo_concurrency import lockutils

PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
DICT, ASYNC_DICT = "defaultdict(Lock)", "defaultdict(asyncio.Lock)"


def key(n):
    """Half of the keys are resource IDs of 20 characters, and half are ARNs of 70."""
    short = f"sg-{n * 0x9E3779B9:017x}"
    return f"arn:aws:ec2:us-east-1:123456789012:security-group/{short}" if n % 2 else short


def skewed(count):
    rng = random.Random(1)
    return [key(int(1000 ** rng.random())) for _ in range(count)]


def by_method(locks, keys, body):
    for key in keys:
        with locks.lock(key):
            if body:
                body()


def by_index(locks, keys, body):
    for key in keys:
        with locks[key]:
            if body:
                body()


async def by_method_async(locks, keys, yields):
    for key in keys:
        async with locks.lock(key):
            if yields:
                await asyncio.sleep(0)


async def by_index_async(locks, keys, yields):
    for key in keys:
        async with locks[key]:
            if yields:
                await asyncio.sleep(0)


def on_threads(loop, new, keys, count, body):
    locks = new()
    threads = [
        threading.Thread(target=loop, args=(locks, keys[n::count], body)) for n in range(count)
    ]
    start = time.perf_counter_ns()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return (time.perf_counter_ns() - start) / len(keys)


def blocking(workload, keys, targets=None, threads=1, body=None):
    kinds = {
        "keylatch": (by_method, keylatch.Locks),
        DICT: (by_index, lambda: defaultdict(threading.Lock)),
        "aiologic": (by_index, lambda: defaultdict(aiologic.Lock)),
        "oslo.concurrency": (by_method, lambda: lockutils),
    }
    runs = {name: partial(on_threads, *kind, keys, threads, body) for name, kind in kinds.items()}
    row(f"{PYTHON} `with`", workload, "ns", runs, targets)


def tasks(workload, keys, target, count=1):
    async def run(loop, locks):
        start = time.perf_counter_ns()
        await asyncio.gather(*(loop(locks, keys[n::count], count > 1) for n in range(count)))
        return (time.perf_counter_ns() - start) / len(keys)

    runs = {
        "keylatch": lambda: asyncio.run(run(by_method_async, keylatch.Locks())),
        ASYNC_DICT: lambda: asyncio.run(run(by_index_async, defaultdict(asyncio.Lock))),
    }
    row(f"{PYTHON} `async with`", workload, "ns", runs, target and {ASYNC_DICT: target})


def three_keys():
    triples = [[key(n), key(n + 1), key(n + 2)] for n in range(0, 999, 3)] * 100

    def in_order(locks, triples, _):
        for keys in triples:
            a, b, c = sorted(keys)
            with locks[a], locks[b], locks[c]:
                pass

    runs = {
        "keylatch": lambda: on_threads(by_method, keylatch.Locks, triples, 1, None),
        DICT: lambda: on_threads(in_order, lambda: defaultdict(threading.Lock), triples, 1, None),
    }
    row(f"{PYTHON} `with`", "three keys a request", "ns", runs)


async def queue(count):
    """Queues tasks that each hold a key of their own, cancels half at random, drains the rest."""
    locks = keylatch.Locks()

    async def job(number):
        async with locks.lock(str(number)), locks.lock("k"):
            pass

    start = time.perf_counter()
    async with locks.lock("k"):
        jobs = [asyncio.create_task(job(number)) for number in range(count)]
        await asyncio.sleep(0)
        for cancelled in random.Random(1).sample(jobs, count // 2):
            cancelled.cancel()
    await asyncio.gather(*jobs, return_exceptions=True)
    return time.perf_counter() - start


def scaling(collector):
    """CPython's cycle collector makes 100,000 tasks more than ten times dearer, lock or no lock."""

    def run(count):
        gc.collect()
        if not collector:
            gc.disable()
        try:
            return asyncio.run(queue(count))
        finally:
            gc.enable()

    return run(100_000) / run(10_000)


def batch(run):
    items = [n // 20 for n in range(400)]
    start = time.perf_counter()
    run(keylatch.Locks(), items, key=str, concurrency=20)
    return (time.perf_counter() - start) / 0.4


def interrupt():
    locks, sent = keylatch.Locks(), []
    send = lambda: (sent.append(time.perf_counter()), os.kill(os.getpid(), signal.SIGINT))  # noqa: E731
    with locks.acquire("k"):
        threading.Timer(0.05 + random.random() / 20, send).start()
        try:
            locks.acquire("k")
        except KeyboardInterrupt:
            return 1000 * (time.perf_counter() - sent[0])


def in_new_process(code):
    return float(subprocess.check_output([sys.executable, "-c", code]))


def importing(module):
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return 1000 * in_new_process(code)


MEMORY = """
import asyncio, collections, keylatch, os
from threading import Lock
rss = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
async def main():
    locks, keys = %s, [f"sg-{n:017}" for n in range(200_000)]
    before = rss()
    kept = [%s for key in keys]
    await asyncio.sleep(0)
    print((rss() - before) / len(kept), flush=True)
    os._exit(0)
asyncio.run(main())
"""


def memory(workload, ours, peer, theirs):
    runs = {
        "keylatch": partial(in_new_process, MEMORY % ("keylatch.Locks()", ours)),
        peer: partial(in_new_process, MEMORY % (f"collections.{peer}", theirs)),
    }
    row(PYTHON, workload, "bytes", runs, rounds=1)


signal.signal(signal.SIGINT, signal.default_int_handler)
few, many = [key(n) for n in range(1000)] * 50, [key(n) for n in range(50_000)]
blocking("uncontended, 1,000 keys", few, {DICT: 1, "aiologic": 6, "oslo.concurrency": 6})
tasks("uncontended, 1,000 keys", few, 1.5)
# The body lets go of the GIL, as I/O does. Otherwise threads would hardly ever meet.
blocking("one hot key, 4 threads", [key(0)] * 8000, {"aiologic": 1.5}, 4, os.sched_yield)
blocking("skewed keys, 4 threads", skewed(8000), {"aiologic": 1.5}, 4, os.sched_yield)
tasks("one hot key, 1,000 tasks", [key(0)] * 20_000, 1, 1000)
tasks("skewed keys, 1,000 tasks", skewed(20_000), 1, 1000)
if "--targets" in sys.argv:
    sys.exit()

blocking("a new key each time", many)
tasks("a new key each time", many, None)
three_keys()

for workload, unit, most, rounds, run in [
    ("100,000 waiters against 10,000", "times", 15, 3, partial(scaling, True)),
    ("the same, with the collector off", "times", 15, 3, partial(scaling, False)),
    (
        "`map` against the ideal",
        "times",
        1.25,
        3,
        lambda: batch(lambda locks, items, **o: locks.map(lambda _: time.sleep(0.02), items, **o)),
    ),
    (
        "`map_async` against the ideal",
        "times",
        1.25,
        3,
        lambda: batch(
            lambda locks, items, **o: asyncio.run(
                locks.map_async(lambda _: asyncio.sleep(0.02), items, **o)
            )
        ),
    ),
    ("Ctrl-C during a wait", "ms", 100, 9, interrupt),
]:
    row(PYTHON, workload, unit, {"keylatch": run}, {"at most": most}, rounds)

modules = {"keylatch": "keylatch", "aiologic": "aiologic", "oslo.concurrency": lockutils.__name__}
imports = {name: partial(importing, module) for name, module in modules.items()}
row(PYTHON, "import", "ms", imports, {"at most": 10})
creating = lambda: timeit.timeit(keylatch.Locks, number=10_000) * 1e5  # noqa: E731
row(PYTHON, "creating a table", "ns", {"keylatch": creating})
if sys.platform == "linux":
    memory(
        "memory for a held key and its guard", "locks.acquire(key)", DICT, "locks[key].acquire()"
    )
    waits = (
        'asyncio.create_task(locks.acquire_async("k"))',
        'asyncio.create_task(locks["k"].acquire())',
    )
    memory("memory for a waiter and its task", waits[0], ASYNC_DICT, waits[1])
