"""PostgreSQL and S3 on loopback, from Python, beside other locks that span machines."""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import keylatch
from common import memory_of, row, timed
from front import Front
from lock_server import hand_over, loop, servers
from relay import Relay
from rig import Rig, packed_mirror, serving, until
from servers import S3, Postgres, free_port, listens, running, tool
from stacks import Stack, children

SERVER = (sys.executable, Path(__file__).with_name("lock_server.py"))
ADVISORY = "an advisory lock"


def on_postgres(stack):
    url, port = stack.enter_context(Postgres()).new_store().env()["KEYLATCH_URL"], free_port()
    stack.enter_context(
        running(
            tool("redis") / "redis-server",
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
            "--logfile",
            os.devnull,
        )
    )
    until(lambda: listens(port))
    places = {
        "keylatch": url,
        "tooz": url,
        ADVISORY: url,
        "python-redis-lock": f"redis://127.0.0.1:{port}",
    }
    groups = {
        name: stack.enter_context(servers(8, *SERVER, name, place))
        for name, place in places.items()
    }

    def compare(workload, measure, targets, rounds):
        row(
            "PostgreSQL",
            workload,
            "ms",
            {name: partial(measure, group) for name, group in groups.items()},
            targets,
            rounds,
            on_page=True,
        )

    compare("lock and release", lambda group: loop(group[:1], 100), {"tooz": 4}, 9)
    compare("hand-over", lambda group: hand_over(*group), {ADVISORY: 1 / 3}, 7)
    compare("8 processes on one key, for each hold", lambda group: loop(group, 40), {"tooz": 2}, 5)

    def among_others():
        alone, locks = loop(groups["keylatch"][:1], 200), keylatch.Locks.connect(url)
        with contextlib.ExitStack() as held:
            for number in range(1000):
                held.enter_context(locks.acquire(str(number)))
            crowded = loop(groups["keylatch"][:1], 200)
        locks.snapshot()
        return crowded / alone

    row(
        "PostgreSQL",
        "a lock among 1,000 other claims, against none",
        "times",
        {"keylatch": among_others},
        {"at most": 2},
        5,
    )

    async def among_waiters():
        async def cycle(key):
            async with locks.lock(key):
                pass

        async def cost():
            times = []
            for _ in range(200):
                start = time.perf_counter()
                await cycle("free")
                times.append(time.perf_counter() - start)
            return statistics.median(times)

        locks, keys = keylatch.Locks.connect(url), [f"k{number}" for number in range(2000)]
        alone = await cost()
        async with keylatch.Locks.connect(url, ttl=61).lock(keys):
            waiting = asyncio.gather(*map(cycle, keys))
            while sum(len(entry.waiters) for entry in await locks.snapshot_async()) < len(keys):
                pass
            crowded = await cost()
        await waiting
        return crowded / alone

    row(
        "PostgreSQL",
        "a lock beside 2,000 waiters, against none",
        "times",
        {"keylatch": lambda: asyncio.run(among_waiters())},
        {"at most": 2},
        3,
        on_page=True,
    )
    row(
        "PostgreSQL",
        "the helper's memory",
        "MB",
        {"keylatch": partial(helper_memory, groups["keylatch"][0])},
        {"at most": 20},
        1,
    )


def helper_memory(process):
    children = [path.read_text() for path in Path(f"/proc/{process.pid}/task").glob("*/children")]
    return memory_of("".join(children).split())


def on_s3(stack):
    s3 = stack.enter_context(S3())
    store = s3.new_store()
    front = stack.enter_context(Front(s3.port))
    os.environ.update(store.env(front.port))
    url = os.environ["KEYLATCH_URL"]
    [client] = stack.enter_context(servers(1, *SERVER, "keylatch", url))

    def requests():
        loop([client], 1)
        before = len(front.requests)
        for _ in range(20):
            loop([client], 1)
            time.sleep(0.05)
        return (len(front.requests) - before) / 20

    row(
        "S3 (MinIO)",
        "an uncontended lock and release",
        "requests",
        {"keylatch": requests},
        {"at most": 4},
        1,
    )
    row(
        "S3 (MinIO)",
        "the helper's memory",
        "MB",
        {"keylatch": partial(helper_memory, client)},
        {"at most": 20},
        1,
    )

    def lost_holds():
        """Each client has its own helper. A lost hold raises, as does a failed request."""
        os.environ.update(store.env(stack.enter_context(Relay(s3.port, delay=0.03)).port))

        def client(number):
            locks = keylatch.Locks.connect(ttl=60 + number / 1000)
            with locks.lock(str(number)):
                for _ in range(3):
                    with locks.lock(f"shared {number % 4}"):
                        pass
                time.sleep(45)

        with ThreadPoolExecutor(32) as pool:
            return sum(
                job.exception() is not None
                for job in [pool.submit(client, number) for number in range(32)]
            )

    row(
        "S3 (MinIO)",
        "32 clients on a link of 60 ms: those that lost a hold",
        "clients",
        {"keylatch": lost_holds},
        {"at most": 0},
        1,
    )


def in_a_far_bucket(stack):
    """The runners have no key in common."""
    s3 = stack.enter_context(S3())
    far = stack.enter_context(Relay(s3.port, delay=0.03))

    def free_key(runners):
        """The median wait, while each runner holds one new key after another for a second."""
        os.environ.update(s3.new_store().env(far.port))

        def runner(number):
            locks, waits = keylatch.Locks.connect(ttl=60 + number / 1000), []
            time.sleep(number / runners)
            for change in range(15):
                asked = time.perf_counter()
                with locks.lock(f"{number}/{change}"):
                    waits.append(time.perf_counter() - asked)
                    time.sleep(1)
            locks.close()
            # The first ones include the start of the helpers.
            return waits[3:]

        with ThreadPoolExecutor(runners) as pool:
            waits = [wait for each in pool.map(runner, range(runners)) for wait in each]
        return 1000 * statistics.median(waits)

    row(
        "S3 (MinIO)",
        "a free key on a link of 60 ms, with 50 runners",
        "ms",
        {"keylatch": partial(free_key, 50), "with one runner": partial(free_key, 1)},
        {"with one runner": 1 / 2},
        3,
        on_page=True,
    )

    def five_applies(place):
        """The median time of one."""
        with tempfile.TemporaryDirectory() as base, contextlib.ExitStack() as apis:
            mirror, stacks = packed_mirror(Path(base, "mirror")), []
            for name in "abcde":
                api = apis.enter_context(serving())
                api.write_seconds = 1
                rig = Rig(Path(tempfile.mkdtemp(dir=base)), mirror)
                stacks.append(Stack(rig, api, children(200, name + "${count.index}")))
            env = place(Path(base, "locks"))
            with ThreadPoolExecutor(len(stacks)) as pool:
                times = pool.map(lambda each: timed(lambda: each.run(**env)), stacks)
                return statistics.median(times)

    row(
        "S3 (MinIO)",
        "an apply of 200 one-second changes beside four others, on a link of 60 ms",
        "s",
        {
            "keylatch": partial(five_applies, lambda _: s3.new_store().env(far.port)),
            "on a directory": partial(five_applies, lambda path: {"KEYLATCH_URL": path.as_uri()}),
        },
        {"on a directory": 1 / 1.3},
        3,
        on_page=True,
    )


for name in [name for name in os.environ if name.startswith(("AWS_", "PG"))]:
    del os.environ[name]
for measure in on_postgres, on_s3, in_a_far_bucket:
    with contextlib.ExitStack() as stack:
        measure(stack)
