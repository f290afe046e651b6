"""What happens to a hold when its process, its helper or its network fails."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import keylatch
import pytest
from rig import HEAR_SIGNALS, KEYLATCH, NODE_MODULES, until
from stacks import read_until, session_of, until_witnessed
from test_settings import on_postgres

TTL = 3
HOLDER = """
import sys, keylatch
try:
    with keylatch.Locks.connect(ttl=float(sys.argv[1])).lock("k") as guard:
        print(guard.fence, flush=True)
        sys.stdin.readline()
        print(guard.lost, flush=True)
except keylatch.LockLostError as error:
    print(error.code)
"""
LISTENER = (
    HEAR_SIGNALS
    + """
print("fence", os.environ["KEYLATCH_FENCE"], flush=True)
print_signals_until_input()
"""
)


def helper_of(process):
    [pid] = [pid for pid, command in session_of(process).items() if command.endswith(" helper ")]
    return pid


def test_a_holder_that_is_cut_off_hears_before_anyone_else_is_granted(store, relay, start):
    holder = start(sys.executable, "-c", HOLDER, str(TTL), **store.env(relay.port))
    fence = int(holder.stdout.readline())
    relay.cut()
    with keylatch.Locks.connect().lock("k") as guard:
        assert holder.communicate("\n")[0].split() == ["True", "KEYLATCH_LOCK_LOST"]
        assert guard.fence > fence


def test_a_hold_outlasts_its_ttl_a_stopped_app_and_a_reset(store, relay, start):
    holder = start(sys.executable, "-c", HOLDER, str(TTL), **store.env(relay.port))
    holder.stdout.readline()
    holder.send_signal(signal.SIGSTOP)
    relay.reset()
    with pytest.raises(
        keylatch.LockTimeoutError, match=f"process {holder.pid} on {os.uname().nodename!r}"
    ):
        keylatch.Locks.connect().acquire("k", timeout=1.5 * TTL)
    holder.send_signal(signal.SIGCONT)
    assert holder.communicate("\n")[0] == "False\n"


def test_a_waiter_whose_read_fails_does_not_wait_for_its_heartbeat(store, relay, start):
    locks = keylatch.Locks.connect()
    with locks.lock("k"):
        command = (KEYLATCH, "run", "--ttl=3600", "k", "--", "echo", "granted")
        waiter = start(*command, **store.env(relay.port))
        read_until(waiter, "waiting for")
        relay.refusals = 2
        relay.reset()
        until(lambda: not relay.refusals)
    assert waiter.communicate()[0] == "granted\n"


def test_the_keys_of_a_killed_app_are_free_without_waiting_for_the_lease(store, start):
    holder = start(sys.executable, "-c", HOLDER, "3600")
    holder.stdout.readline()
    assert not any("://" in command.replace(HOLDER, "") for command in session_of(holder).values())
    holder.kill()
    keylatch.Locks.connect().acquire("k").release()
    until(lambda: not session_of(holder))


def test_an_app_hears_that_its_helper_died_and_the_lease_frees_its_keys(store, start):
    holder = start(sys.executable, "-c", HOLDER, str(TTL))
    holder.stdout.readline()
    os.kill(helper_of(holder), signal.SIGKILL)
    with keylatch.Locks.connect().lock("k"):
        assert holder.communicate("\n")[0].split() == ["True", "KEYLATCH_LOCK_LOST"]


@on_postgres
def test_an_app_knows_its_deadline_while_its_helper_is_stopped(store, start):
    holder = start(sys.executable, "-c", HOLDER, str(TTL))
    holder.stdout.readline()
    os.kill(helper := helper_of(holder), signal.SIGSTOP)
    with keylatch.Locks.connect().lock("k"):
        holder.stdin.write("\n")
        holder.stdin.flush()
        assert read_until(holder, "LOST").split() == ["True", "KEYLATCH_LOCK_LOST"]
    os.kill(helper, signal.SIGKILL)


@on_postgres
def test_a_timeout_holds_while_the_helper_is_stopped(store, start):
    code = """import keylatch
locks = keylatch.Locks.connect()
print(locks.snapshot(), flush=True)
input()
locks.acquire("k", timeout=0.1)"""
    app = start(sys.executable, "-c", code)
    app.stdout.readline()
    os.kill(helper := helper_of(app), signal.SIGSTOP)
    print(file=app.stdin, flush=True)
    read_until(app, "LockBackendError: the backend did not answer")
    os.kill(helper, signal.SIGKILL)


@on_postgres
def test_a_hold_outlasts_sigterm_to_the_helper(store, start):
    holder = start(sys.executable, "-c", HOLDER, str(TTL))
    holder.stdout.readline()
    os.kill(helper_of(holder), signal.SIGTERM)
    with pytest.raises(keylatch.LockTimeoutError):
        keylatch.Locks.connect().acquire("k", timeout=TTL)
    assert holder.communicate("\n")[0] == "False\n"


@on_postgres
def test_the_command_of_a_killed_run_is_told_of_a_later_loss(store, relay, start):
    command = sys.executable, "-c", LISTENER
    run = start(KEYLATCH, "run", f"--ttl={TTL}", "k", "--", *command, **store.env(relay.port))
    run.stdout.readline()
    until_witnessed(run)
    # A round trip to the store lets the helper hear of the command first.
    keylatch.Locks.connect().snapshot()
    run.kill()
    relay.cut()
    assert run.stdout.readline() == "signal 2\n"


@on_postgres
def test_a_waiter_that_is_cut_off_for_longer_than_its_lease_queues_again(store, relay, start):
    locks = keylatch.Locks.connect()
    with locks.lock("k"):
        waiter = start(KEYLATCH, "run", "--ttl=2", "k", "--", "true", **store.env(relay.port))
        read_until(waiter, "waiting for")
        relay.cut()
        until(lambda: not locks.snapshot()[0].waiters)
        relay.heal()
    assert waiter.wait() == 0


def test_an_async_body_is_cancelled_and_the_table_works_again(store, relay, use):
    use(store.env(relay.port))
    locks = keylatch.Locks.connect(ttl=TTL)

    async def main():
        with pytest.raises(keylatch.LockLostError):
            async with locks.lock("k") as guard:
                relay.cut()
                await asyncio.Event().wait()
        assert guard.lost
        with pytest.raises(keylatch.LockLostError):
            guard.check()
        relay.heal()
        async with locks.lock("k") as again:
            assert again.fence > guard.fence

    asyncio.run(main())


def test_a_javascript_body_is_aborted(store, relay, start):
    code = f"""
      const {{ Locks }} = require("{NODE_MODULES}/keylatch");
      const locks = Locks.connect(undefined, {{ ttlMs: {TTL}000 }});
      process.stdin.resume();
      locks.run("k", async (guard) => {{
        console.log(typeof guard.fence);
        await new Promise((resolve) => guard.signal.addEventListener("abort", resolve));
        console.log(guard.lost);
      }}).catch((error) => console.log(error.name));"""
    node = start("node", "-e", code, **store.env(relay.port))
    assert node.stdout.readline() == "number\n"
    relay.cut()
    assert read_until(node, "Error").split() == ["true", "LockLostError"]
    node.communicate()
    assert node.returncode == 0


@on_postgres
@pytest.mark.parametrize("kills", [False, True])
def test_a_command_is_interrupted_once(store, relay, start, kills):
    flags = ["--kill-on-loss"] * kills
    run = start(
        KEYLATCH,
        "run",
        "--ttl",
        str(TTL),
        *flags,
        "k",
        "--",
        sys.executable,
        "-c",
        LISTENER,
        **store.env(relay.port),
    )
    fence = int(run.stdout.readline().split()[1])
    relay.cut()
    with keylatch.Locks.connect().lock("k") as guard:
        assert guard.fence > fence
        assert run.communicate("\n")[0].count("signal 2\n") == (not kills)
    assert run.returncode == 76


@on_postgres
def test_a_hold_survives_a_crash_of_the_server(store):
    # The lease must outlast the recovery, which syncs every database that earlier tests have made.
    locks = keylatch.Locks.connect(ttl=40)
    with locks.lock("k") as guard:
        store.server.control("restart")
        # It may now be a replica that lacks some claims, so grants wait for a lease.
        assert keylatch.Locks.connect(ttl=41).try_acquire("free") is None
        with locks.lock("free"):
            assert locks.locked("k") and not guard.lost


# MinIO takes a conditional write to a missing object, so there a holder just puts the object back.
@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_when_the_objects_are_deleted_holders_are_lost_and_fences_rise(store):
    locks = keylatch.Locks.connect(ttl=TTL)
    guard = locks.acquire("k")
    with store.server.fake.mutex:
        store.server.fake.objects.clear()
    until(lambda: guard.lost)
    guard.release()
    with locks.lock("k") as again:
        assert again.fence > guard.fence


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_fences_rise_when_the_objects_are_made_again_within_one_second(store):
    # The store's clock has whole seconds. Start as one begins, so that the rounds can share it.
    until(lambda: time.time() % 1 < 0.05)
    fences = []
    for _ in range(4):
        done = subprocess.check_output([KEYLATCH, "run", "k", "--", "printenv", "KEYLATCH_FENCE"])
        fences.append(int(done))
        for each in store.server.client.list_objects_v2(Bucket=store.name)["Contents"]:
            store.server.client.delete_object(Bucket=store.name, Key=each["Key"])
    assert fences == sorted(set(fences))


@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_a_release_that_finds_its_queue_deleted_is_a_loss(store):
    locks, fake = keylatch.Locks.connect(ttl=3600), store.server.fake
    with (
        pytest.raises(keylatch.LockLostError, match="no longer has it"),
        locks.lock("k"),
        fake.mutex,
    ):
        [queue] = [path for path in fake.objects if store.name in path and "/keys/" in path]
        del fake.objects[queue]
