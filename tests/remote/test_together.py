"""Scripts, commands and applies that share no directory take turns."""

import json
import pickle
import sys

import keylatch
import pytest
from rig import KEYLATCH, NODE_MODULES, serving, until
from stacks import APPLY, RULES, Stack, child, children, key_of, read_until

on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)


def waiters(locks):
    return [waiter for entry in locks.snapshot() for waiter in entry.waiters]


def test_python_node_and_a_command_are_granted_in_order_of_arrival(store, start, tmp_path):
    log = tmp_path / "log"
    python = f"""import keylatch
with keylatch.Locks.connect().lock("k") as guard, open("{log}", "a") as file:
    print(guard.fence, "python", file=file)"""
    node = f"""require("{NODE_MODULES}/keylatch").Locks.connect()
      .run("k", (g) => fs.appendFileSync("{log}", g.fence + " node\\n"))"""
    commands = [
        ("node", "-e", node),
        (KEYLATCH, "run", "k", "--", "sh", "-c", f"echo $KEYLATCH_FENCE command >>{log}"),
        (sys.executable, "-c", python),
    ]
    locks, started = keylatch.Locks.connect(), []
    with locks.lock("k"):
        for command in commands:
            started.append(start(*command))
            until(lambda: len(waiters(locks)) == len(started))
        [entry] = json.loads(start(KEYLATCH, "status", "--json").communicate()[0].split("\n", 1)[1])
        assert all(claim["host"] for claim in entry["holders"] + entry["waiters"])
        assert not log.exists()
    assert [process.wait() for process in started] == [0, 0, 0]
    fences, names = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert names == ("node", "command", "python") and list(fences) == sorted(fences)


def test_two_applies(store, runner):
    with serving() as api:
        api.write_seconds = 0.05
        first, second = [Stack(runner(name), api, children(block=name)) for name in "ab"]
        api.may_finish.clear()
        running = first.start(**store.env())
        until(lambda: api.busy)
        assert "409" in second.run(ok=False, KEYLATCH_LOCKING="off")
        api.conflicts = 0
        # This one has the URL in its file.
        second.set_rules({"url": store.env()["KEYLATCH_URL"], "rules": RULES})
        waiting = second.start(**{**store.env(), "KEYLATCH_URL": None})
        until(lambda: waiters(keylatch.Locks.connect()))
        api.may_finish.set()
        for apply in running, waiting:
            first.rig.finish(apply)
        assert (api.conflicts, len(api.children)) == (0, 6)


@on_postgres
def test_a_lost_hold_ends_the_apply_with_76_and_the_state_saved(store, relay, runner):
    with serving() as api:
        stack = Stack(runner("a"), api, children())
        api.may_finish.clear()
        apply = stack.start(**store.env(relay.port), KEYLATCH_TTL=3)
        until(lambda: api.busy)
        relay.cut()
        read_until(apply, f'lost the hold on "{key_of("p")}"')
        relay.heal()
        api.may_finish.set()
        assert "was lost during a change" in stack.rig.finish(apply, ok=False)
        assert (apply.returncode, api.writes, len(stack.addresses())) == (76, 3, 3)


@on_postgres
def test_an_outage_between_the_halves_of_a_replacement_is_waited_out(store, relay, runner):
    with serving() as api:
        stack = Stack(runner("a"), api, child())
        stack.run(**store.env())
        api.may_finish.clear()
        apply = stack.start(*APPLY, "-replace=restapi_object.c", **store.env(relay.port))
        until(lambda: api.busy)
        relay.refusals = 10**9
        relay.reset()
        api.may_finish.set()
        read_until(apply, "is waiting for the store to answer")
        assert api.children == {}
        relay.refusals = 0
        stack.rig.finish(apply)
        assert len(api.children) == 1


@on_postgres
def test_a_store_that_can_only_be_read_stops_the_apply_before_it_begins(store, runner):
    with serving() as api:
        stack = Stack(runner("a"), api, child())
        keylatch.Locks.connect().acquire("makes the schema").release()
        store.server.sql(
            "postgres", f"ALTER DATABASE {store.name} SET default_transaction_read_only = on"
        )
        assert "read-only" in stack.run(ok=False, **store.env())
        assert api.writes == 0


@on_postgres
def test_a_borrower_has_its_lenders_fence_and_hears_of_its_loss(store, relay, start):
    borrower = """import keylatch, os, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
guard = keylatch.Locks.default().acquire("k")
print(guard.fence == int(os.environ["KEYLATCH_FENCE"]), flush=True)
while not guard.lost:
    time.sleep(0.01)
print("told")"""
    lender = start(
        KEYLATCH,
        "run",
        "--ttl=3",
        "k",
        "--",
        sys.executable,
        "-c",
        borrower,
        **store.env(relay.port),
    )
    assert lender.stdout.readline() == "True\n"
    relay.cut()
    read_until(lender, "told")
    assert lender.wait() == 76


@on_postgres
def test_an_unreachable_store_stops_the_apply_before_it_begins(store, runner):
    with serving() as api:
        store.name = "missing"
        assert "does not exist" in Stack(runner("a"), api, child()).run(ok=False, **store.env())
        assert api.writes == 0


@on_postgres
def test_map_threads_and_pickling_use_one_connection(store):
    locks = pickle.loads(pickle.dumps(keylatch.Locks.connect()))
    assert locks.map(abs, range(300), key=lambda n: str(n % 30)) == list(range(300))
    assert store.server.sql(
        "postgres", f"SELECT count(*) FROM pg_stat_activity WHERE datname = '{store.name}'"
    ) == [(1,)]
    assert locks.snapshot() == []


@on_postgres
def test_a_forked_child_neither_keeps_nor_releases_its_parents_keys(store, start):
    code = """
import os, sys, keylatch
locks = keylatch.Locks.connect(ttl=3600)
with locks.lock("k"):
    if os.fork():
        sys.stdin.read()
print(locks.try_acquire("k"), flush=True)
with locks.lock("k"):
    print("granted", flush=True)
"""
    parent = start(sys.executable, "-W", "ignore", "-c", code)
    assert parent.stdout.readline() == "None\n"
    parent.kill()
    assert parent.stdout.read() == "granted\n"


@on_postgres
def test_node_workers_take_turns_and_the_process_then_exits(store, start):
    work = f"""const locks = require("{NODE_MODULES}/keylatch").Locks.connect();
      const count = require("node:worker_threads").workerData;
      const add = async () => {{
        const seen = count[0];
        await new Promise(setImmediate);
        count[0] = seen + 1;
      }};
      for (let n = 0; n < 50; n++) locks.run("k", add);"""
    code = f"""const workerData = new Int32Array(new SharedArrayBuffer(4));
      for (const _ of [1, 2, 3])
        new worker_threads.Worker({json.dumps(work)}, {{ eval: true, workerData }});
      process.on("exit", () => console.log(workerData[0]));"""
    assert start("node", "-e", code).communicate()[0] == "150\n"
