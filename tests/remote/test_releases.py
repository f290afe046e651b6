"""Letting go: awaited releases, `close`, `keylatch unlock`, and questions that do not block."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import keylatch
import pytest
from relay import Relay
from rig import KEYLATCH, NODE_MODULES, until
from stacks import read_until, session_of
from test_settings import on_postgres

KILL_NOW = "os.killpg(helper(), 9); os._exit(0)"
PYTHON = """import asyncio, glob, keylatch, os
locks = keylatch.Locks.connect(ttl=3600)
helper = lambda: int("".join(open(f).read() for f in glob.glob("/proc/self/task/*/children")))
async def in_block():
    async with locks.lock("k"): pass
async def in_map():
    await locks.map_async(asyncio.sleep, [0], key=lambda _: "k")
"""
WAYS_TO_LEAVE = {
    "with": 'with locks.lock("k"): pass',
    "release": 'locks.acquire("k").release()',
    "map": 'locks.map(str, ["k"], key=str)',
    "async with": "asyncio.run(in_block())",
    "map_async": "asyncio.run(in_map())",
}
NODE_WAYS = [
    'await locks.run("k", () => {})',
    'locks.runSync("k", () => {})',
    'await locks.map(["k"], String, { key: String })',
    'await (await locks.acquire("k"))[Symbol.asyncDispose]()',
]


@pytest.fixture
def slow_store(store, use):
    """Its delay is far longer than a program takes to end."""
    with Relay(store.server.port, delay=0.05) as relay:
        keylatch.Locks.connect().acquire("makes the schema").release()
        yield store.env(relay.port)


@on_postgres
@pytest.mark.parametrize("way", WAYS_TO_LEAVE)
def test_python_has_released_when_it_has_left(slow_store, start, way):
    code = f"{PYTHON}\n{WAYS_TO_LEAVE[way]}\n{KILL_NOW}"
    app = start(sys.executable, "-c", code, **slow_store)
    assert app.stdout.read() == "" and keylatch.Locks.connect().snapshot() == []


@on_postgres
@pytest.mark.parametrize("way", NODE_WAYS)
def test_node_has_released_when_it_has_left(slow_store, start, way):
    code = f"""const locks = require("{NODE_MODULES}/keylatch").Locks.connect();
      (async () => {{ {way}; fs.writeSync(1, "left\\n"); fs.readSync(0, Buffer.alloc(1)); }})()"""
    app = start("node", "-e", code, **slow_store)
    assert app.stdout.readline() == "left\n" and keylatch.Locks.connect().snapshot() == []


@on_postgres
def test_close_ends_the_helper_and_its_holds_and_the_table_works_again(store, start):
    code = f"""{PYTHON}
guard = locks.acquire("k")
locks.close()
print(guard.lost, flush=True)
input()
guard.release()
with locks.lock("k"): print("again")"""
    app = start(sys.executable, "-c", code)
    assert app.stdout.readline() == "True\n"
    until(lambda: len(session_of(app)) == 1)
    assert keylatch.Locks.connect().snapshot() == []
    assert app.communicate("\n")[0] == "again\n"


@on_postgres
def test_the_loop_runs_while_the_store_is_asked(store, relay, use):
    use(store.env(relay.port))
    locks = keylatch.Locks.connect()

    async def main():
        async with locks.lock("held"):
            relay.cut()
            asking = asyncio.gather(locks.try_acquire_async("free"), locks.snapshot_async())
            await asyncio.sleep(0)
            assert not asking.done()
            relay.heal()
            guard, snapshot = await asking
            guard.release()
            assert "held" in [entry.key for entry in snapshot]
            assert await keylatch.Locks.connect(ttl=61).try_acquire_async("held") is None

    asyncio.run(main())


def test_unlock_ends_the_holds_on_one_key_and_names_their_job(store, start):
    code = """import keylatch, time
locks = keylatch.Locks.connect(ttl=6)
guard, other = locks.acquire("k"), locks.acquire("other")
print("holding", flush=True)
while not guard.lost: time.sleep(0.01)
try: guard.check()
except keylatch.LockLostError as error: print("lost", other.lost, error)"""
    job = {"CI_JOB_URL": "https://ci.example/7", "CI_COMMIT_SHA": "0123456789abcdef"}
    holder = start(sys.executable, "-c", code, GITHUB_RUN_ID="", **job)
    read_until(holder, "holding")
    [claim] = keylatch.Locks.connect().snapshot()[0].holders
    assert "job https://ci.example/7, commit 0123456789ab" in claim.owner

    refused = start(KEYLATCH, "unlock", "k")
    assert "https://ci.example/7" in refused.communicate()[0] and refused.returncode == 2
    assert keylatch.Locks.connect().locked("k")
    assert start(KEYLATCH, "unlock", "k", "--yes", USER="ada").wait() == 0
    assert not keylatch.Locks.connect().locked("k")
    said = read_until(holder, "lost")
    assert said.startswith("lost False") and f"run by ada on {os.uname().nodename}" in said


def test_unlock_names_every_key_that_it_frees_and_the_release_finds_the_loss(store, start):
    job = start(KEYLATCH, "run", "--ttl=3600", "a", "b", "--", "sh", "-c", "echo holding; read _")
    read_until(job, "holding")
    said = start(KEYLATCH, "unlock", "a", "--yes", USER="ada").communicate()[0].splitlines()
    assert said[1:] == [
        '"b" is held with it, and ends with it',
        '"a" is unlocked',
        'the hold on "b" has ended with it',
    ]
    assert keylatch.Locks.connect().snapshot() == []
    # The next heartbeat is ten minutes away.
    assert "was run by ada" in job.communicate("\n")[0] and job.returncode == 76


def unlock(key):
    subprocess.run([KEYLATCH, "unlock", key, "--yes"], check=True)


@on_postgres
def test_leaving_a_block_raises_if_only_the_release_finds_the_loss(store):
    locks = keylatch.Locks.connect(ttl=3600)
    with pytest.raises(keylatch.LockLostError, match="keylatch unlock"), locks.lock("k") as guard:
        unlock("k")
    assert guard.lost

    async def main():
        async with locks.lock("k"):
            unlock("k")

    with pytest.raises(keylatch.LockLostError, match="keylatch unlock"):
        asyncio.run(main())


@on_postgres
def test_a_package_without_its_exec_bits_connects(store, tmp_path):
    shutil.copytree(Path(keylatch.__file__).parent, tmp_path / "keylatch")
    (tmp_path / "bin").mkdir()
    shutil.copyfile(KEYLATCH, tmp_path / "bin/keylatch")
    code = "import keylatch; keylatch.Locks.connect().acquire('k').release()"
    env = {**os.environ, "PYTHONPATH": str(tmp_path), "TMPDIR": str(tmp_path / "bin")}
    subprocess.run([sys.executable, "-S", "-c", code], env=env, check=True)
    assert os.listdir(tmp_path / "bin") == ["keylatch"]
