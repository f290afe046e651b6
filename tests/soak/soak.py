"""Threads and tasks on several loops, in every mode, with timeouts and cancels.

Usage: soak.py OPERATIONS. Every entry checks the admission rule.
"""

import asyncio
import contextlib
import math
import random
import resource
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import keylatch

THREADS, LOOPS, TASKS = 3, 2, 20
locks = keylatch.Locks()
inside, mutex = defaultdict(list), threading.Lock()


def draw(rng):
    keys = {
        f"k{rng.randrange(12)}" if rng.random() < 0.6 else f"new{rng.random()}"
        for _ in range(rng.choice([1, 1, 1, 2, 3]))
    }
    mode = rng.choice([{}, {}, {"shared": True}, {"shared": True}, {"limit": 2}, {"limit": 3}])
    return keys, {**mode, "timeout": rng.choice([None] * 6 + [0, 0.0002])}


@contextlib.contextmanager
def checked(keys, options):
    limit = math.inf if "shared" in options else options.get("limit", 1)
    with mutex:
        for key in keys:
            inside[key].append(limit)
            assert len(inside[key]) <= min(inside[key]), f"{key}: {inside[key]}"
    try:
        yield
    finally:
        with mutex:
            for key in keys:
                inside[key].remove(limit)
                if not inside[key]:
                    del inside[key]


def thread(seed, count):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(count):
        keys, options = draw(rng)
        try:
            with locks.lock(keys, **options), checked(keys, options):
                # Nesting in any order makes real deadlocks, which must be reported and not hang.
                if rng.random() < 0.02:
                    with locks.lock(f"k{rng.randrange(12)}", reentrant=rng.random() < 0.5):
                        pass
            outcomes["held"] += 1
        except keylatch.KeylatchError as error:
            outcomes[type(error).__name__] += 1
    return outcomes


async def loop(seed, count):
    rng, outcomes, waiting = random.Random(seed), Counter(), {}

    async def task():
        me = asyncio.current_task()
        for _ in range(count // TASKS):
            keys, options = draw(rng)
            if waiting and rng.random() < 0.05:
                waiting.popitem()[0].cancel()
            waiting[me] = None
            try:
                async with locks.lock(keys, **options):
                    waiting.pop(me, None)
                    with checked(keys, options):
                        if rng.random() < 0.3:
                            await asyncio.sleep(0)
                outcomes["held"] += 1
            except (keylatch.LockTimeoutError, asyncio.CancelledError) as error:
                waiting.pop(me, None)
                outcomes[type(error).__name__] += 1

    await asyncio.gather(*(task() for _ in range(TASKS)))
    return outcomes


def phase(seed, operations):
    with ThreadPoolExecutor(THREADS + LOOPS) as pool:
        jobs = [
            pool.submit(thread, seed + n, operations // 5 // THREADS + 1) for n in range(THREADS)
        ]
        jobs += [
            pool.submit(asyncio.run, loop(seed - n, operations * 4 // 5 // LOOPS + TASKS))
            for n in range(LOOPS)
        ]
    outcomes = sum((job.result() for job in jobs), Counter())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return outcomes, peak / (2**20 if sys.platform == "darwin" else 2**10)


operations = int(sys.argv[1])
(first, warm), (rest, peak) = phase(100, operations // 4), phase(200, operations * 3 // 4)
outcomes = first + rest
print(f"Python: {outcomes.total():,} operations, {dict(outcomes)}")
print(f"  peak memory {warm:.1f} MiB after a quarter, {peak:.1f} MiB at the end")
assert set(outcomes) == {"held", "LockTimeoutError", "CancelledError", "DeadlockError"}
assert locks.snapshot() == [] and not inside
assert peak - warm < 8, "memory grew"
