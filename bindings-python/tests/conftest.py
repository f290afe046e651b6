import asyncio
import contextvars
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor

import keylatch
import pytest


@pytest.fixture
def locks():
    """A table that every test must leave empty."""
    locks = keylatch.Locks()
    yield locks
    assert locks.snapshot() == []


@pytest.fixture
def spawn():
    with ThreadPoolExecutor(32, thread_name_prefix="helper") as pool:
        # On free-threaded Python a thread would inherit this context, and anyio's state with it.
        yield lambda *job, **options: pool.submit(contextvars.Context().run, *job, **options)


def count_waiters(locks):
    return sum(len(entry.waiters) for entry in locks.snapshot())


@pytest.fixture
def queued():
    """Returns once a table has this many waiters."""

    def queued(locks, count=1):
        while count_waiters(locks) < count:
            time.sleep(0)

    return queued


@pytest.fixture
def queued_async():
    import anyio

    async def queued(locks, count=1):
        while count_waiters(locks) < count:
            await anyio.lowlevel.checkpoint()

    return queued


@pytest.fixture(params=["asyncio", "uvloop", "trio"])
def anyio_backend(request):
    if request.param == "uvloop":
        return "asyncio", {"use_uvloop": sys.platform != "win32"}
    return request.param


@pytest.fixture(params=["asyncio", "uvloop"])
def loop(request):
    if request.param == "uvloop" and sys.platform != "win32":
        import uvloop

        loop = uvloop.new_event_loop()
    else:
        loop = asyncio.new_event_loop()
    yield loop
    loop.close()


PRELUDE = """
import os, signal, sys, threading, time
import keylatch
locks = keylatch.Locks()
def queued(count=1):
    while sum(len(entry.waiters) for entry in locks.snapshot()) < count:
        time.sleep(0)
"""


@pytest.fixture
def script():
    """Runs code in a new interpreter, which must exit cleanly and quietly. Returns its output."""

    def script(code, prelude=PRELUDE):
        source = prelude + textwrap.dedent(code)
        command = [sys.executable, "-W", "error", "-W", "ignore::DeprecationWarning", "-c", source]
        done = subprocess.run(command, capture_output=True, text=True, timeout=100)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.split()

    return script
