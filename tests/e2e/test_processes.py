"""Python, Node and the command on one directory."""

import asyncio
import contextlib
import os
import pickle
import random
import signal
import subprocess
import sys
from functools import partial

import keylatch
import pytest
from rig import COMMANDS, ROOT, until
from stacks import session_of

# Each increment appends the number of lines that it read. One write cannot be torn by a kill, so
# the count is exact if and only if line n says n.
PYTHON = """
import contextlib, os, sys, threading, keylatch
def work():
    while True:
        lock = keylatch.Locks.in_directory().lock(["n", "other"])
        with lock if LOCKED else contextlib.nullcontext():
            with open("count", "ab+", buffering=0) as file:
                file.write(b"%07d p\\n" % (os.path.getsize("count") // 10))
LOCKED = sys.argv[1] == "locked"
for _ in range(3):
    threading.Thread(target=work).start()
"""
NODE = f"""
const code = `
  const fs = require("node:fs/promises");
  const locks = require("{ROOT}/tests/node_modules/keylatch").Locks.inDirectory();
  const increment = async () => {{
    const seen = (await fs.stat("count")).size / 10;
    await fs.appendFile("count", String(seen).padStart(7, 0) + " n\\\\n");
  }};
  (async () => {{ for (;;) await locks.run("n", increment); }})();`;
for (const _ of [1, 2]) new (require("node:worker_threads").Worker)(code, {{ eval: true }});
"""
SHELL = """while :; do
  "$0" run n -- sh -c 'printf "%07d c\\n" $(($(wc -c <count) / 10)) >>count'
done"""


@pytest.fixture
def locks(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYLATCH_DIR", str(tmp_path / "locks"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "count").touch()
    return keylatch.Locks.in_directory()


def start(*command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(command, start_new_session=True, text=True, **pipes)


def kill(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def lines():
    with open("count") as file:
        return [line.split() for line in file if line.endswith("\n")]


def is_exact():
    return all(int(seen) == number for number, (seen, _) in enumerate(lines()))


def test_without_the_lock_the_count_goes_wrong(locks):
    workers = [start(sys.executable, "-c", PYTHON, "unlocked") for _ in range(2)]
    try:
        until(lambda: not is_exact())
    finally:
        for worker in workers:
            kill(worker)


def is_caught_holding(locks, worker):
    """Pauses a worker, and lets it go on unless it holds."""
    os.killpg(worker.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, worker.pid, os.WSTOPPED)
    holders = {holder.pid for entry in locks.snapshot() for holder in entry.holders}
    if holders & set(session_of(worker)):
        return True
    os.killpg(worker.pid, signal.SIGCONT)
    return False


def test_the_count_is_exact_while_holders_are_killed(locks, tmp_path):
    commands = [
        (sys.executable, "-c", PYTHON, "locked"),
        ("node", "-e", NODE),
        # dash would use vfork, and cannot stop while its new child is stopped.
        ("bash", "-c", SHELL, COMMANDS["wheel"]["keylatch"]),
    ] * 2
    rng, workers = random.Random(1), [start(*command) for command in commands]
    try:
        for _ in range(30):
            done = len(lines())
            until(lambda: {who for _, who in lines()[done:]} == {"p", "n", "c"})  # noqa: B023
            victim = rng.randrange(len(workers))
            until(partial(is_caught_holding, locks, workers[victim]))
            kill(workers[victim])
            workers[victim] = start(*commands[victim])
    finally:
        for worker in workers:
            kill(worker)
    assert is_exact()
    # A killed shell's children end a moment after the shell.
    until(lambda: locks.snapshot() == [])
    # The loan of a killed `keylatch run` stays until the next one, and is no claim.
    left = [name for name in os.listdir(tmp_path / "locks") if "loan" not in name]
    assert left == ["keylatch.format"]


@pytest.fixture
def holder(locks):
    process = start(COMMANDS["wheel"]["keylatch"], "run", "k", "--", "cat")
    until(lambda: locks.locked("k"))
    yield process
    kill(process)


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_abandoned_waits_leave_no_threads_and_block_no_loop(locks, holder):
    def threads():
        return len(os.listdir("/proc/self/task"))

    async def main():
        before = threads()
        for _ in range(100):
            with pytest.raises(keylatch.LockTimeoutError, match=f"process {holder.pid}"):
                await locks.acquire_async("k", timeout=0.001)
        until(lambda: threads() <= before + 1)
        waiting = asyncio.create_task(locks.acquire_async("k"))
        await asyncio.sleep(0)
        until(lambda: locks.snapshot()[0].waiters)
        kill(holder)
        (await waiting).release()

    asyncio.run(main())


def test_node_stays_alive_for_another_process_and_can_give_up(locks, holder):
    code = f"""
      const locks = require("{ROOT}/tests/node_modules/keylatch").Locks.inDirectory();
      console.log(locks.tryAcquire("k"), locks.snapshot()[0].holders[0].pid);
      locks.acquire("k", {{ leaseMs: 1 }}).catch((error) => console.log(error.name));
      // These timers keep nothing alive. So they fire only while the last wait does.
      const turn = () => new Promise((resolve) => setTimeout(resolve, 1).unref());
      locks.acquire("k", {{ timeoutMs: 100 }}).catch(async (error) => {{
        console.log(error.holders[0].owner);
        for (const _ of [1, 2, 3]) await turn();
        console.log("alive");
      }});
      locks.run("k", () => console.log("granted"));"""
    node = start("node", "-e", code)
    said = [node.stdout.readline().strip() for _ in range(4)]
    assert said == [f"null {holder.pid}", "TypeError", f"process {holder.pid}", "alive"]
    kill(holder)
    assert node.communicate()[0] == "granted\n"


def test_a_forked_child_neither_keeps_nor_releases_its_parents_keys(locks):
    code = """
import os, sys, keylatch
locks = keylatch.Locks.in_directory()
with locks.lock("k"):
    if os.fork():
        sys.stdin.read()
print(locks.try_acquire("k"), flush=True)
with locks.lock("k"):
    print("granted", flush=True)
"""
    parent = start(sys.executable, "-c", code)
    assert parent.stdout.readline() == "None\n"
    parent.kill()
    assert parent.communicate()[0] == "granted\n"


def test_a_directory_table_can_be_sent_to_another_process(locks, tmp_path):
    with locks.lock("k"):
        assert pickle.loads(pickle.dumps(locks)).try_acquire("k") is None
    with pytest.raises(keylatch.LockDirectoryError, match="cannot lock in"):
        keylatch.Locks.in_directory(tmp_path / "count")
