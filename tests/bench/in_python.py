import asyncio
import logging  # noqa: F401  Real programs have it loaded, and keylatch then checks its level.
import sys
import threading
import time
from collections import defaultdict

import aiologic
import keylatch
from common import row, timed

PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
DICT = "a dict of locks"


def key(n):
    """Half of the keys are resource IDs of 20 characters, and half are ARNs of 70."""
    short = f"sg-{n * 0x9E3779B9:017x}"
    return f"arn:aws:ec2:us-east-1:123456789012:security-group/{short}" if n % 2 else short


KEYS = [key(n) for n in range(1000)] * 50


def by_method(locks):
    for key in KEYS:
        with locks.lock(key):
            pass


def by_index(locks):
    for key in KEYS:
        with locks[key]:
            pass


async def by_method_async(locks):
    for key in KEYS:
        async with locks.lock(key):
            pass


async def by_index_async(locks):
    for key in KEYS:
        async with locks[key]:
            pass


async def on_one_key(lock):
    async def work():
        for _ in range(len(KEYS) // 100):
            async with lock("k"):
                await asyncio.sleep(0)

    await asyncio.gather(*(work() for _ in range(100)))


def each(job):
    return lambda: 1e9 * timed(job) / len(KEYS)


def batch():
    items = [n // 20 for n in range(400)]
    return (
        timed(
            lambda: keylatch.Locks().map(lambda _: time.sleep(0.02), items, key=str, concurrency=20)
        )
        / 0.4
    )


blocking = {
    "keylatch": each(lambda: by_method(keylatch.Locks())),
    DICT: each(lambda: by_index(defaultdict(threading.Lock))),
    "aiologic": each(lambda: by_index(defaultdict(aiologic.Lock))),
}
row(PYTHON, "uncontended `with`", "ns", blocking, {DICT: 0.55, "aiologic": 3.5}, on_page=True)
awaiting = {
    "keylatch": each(lambda: asyncio.run(by_method_async(keylatch.Locks()))),
    DICT: each(lambda: asyncio.run(by_index_async(defaultdict(asyncio.Lock)))),
}
row(PYTHON, "uncontended `async with`", "ns", awaiting, {DICT: 0.45}, on_page=True)
contending = {
    "keylatch": each(lambda: asyncio.run(on_one_key(keylatch.Locks().lock))),
    DICT: each(lambda: asyncio.run(on_one_key(defaultdict(asyncio.Lock).__getitem__))),
}
row(PYTHON, "one hot key, 100 tasks", "ns", contending, {DICT: 0.7}, 7, on_page=True)
row(PYTHON, "`map` against the ideal", "times", {"keylatch": batch}, {"at most": 1.25}, 3)
