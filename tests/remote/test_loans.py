"""A borrower's hold is no stronger than its lender's, and a loss stops all the work once."""

import os
import signal
import subprocess
import sys

import keylatch
import pytest
from rig import HEAR_SIGNALS, KEYLATCH, until
from stacks import read_until, session_of
from test_settings import on_postgres

RUN = (KEYLATCH, "run", "--ttl=3")
# It takes no notice of an interrupt, so that only its guard can tell it.
BORROWER = """
import signal, keylatch
signal.signal(signal.SIGINT, lambda *_: None)
locks = keylatch.Locks.default()
guard = locks.acquire("k")
print("holds", flush=True)
input()
print("lost:", guard.lost, flush=True)
guard.release()
print("again:", locks.try_acquire("k"), flush=True)
"""


def send(number, pids):
    for pid in pids:
        os.kill(pid, number)


def own_processes_of(lender):
    session = session_of(lender)
    return [pid for pid, command in session.items() if command.startswith(f"{KEYLATCH} ")]


def answer(process):
    print(file=process.stdin, flush=True)
    return read_until(process, "again:").splitlines()[-2:]


@on_postgres
@pytest.mark.parametrize("runs", [1, 2])
@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["frozen", "killed"])
def test_a_borrower_knows_its_lenders_deadline(store, start, runs, number):
    lender = start(*(*RUN, "k", "--") * runs, sys.executable, "-c", BORROWER)
    read_until(lender, "holds")
    # The last of them is the borrower's own helper.
    lenders = sorted(own_processes_of(lender), key=parents_first)[: runs + 1]
    send(number, lenders)
    try:
        with keylatch.Locks.connect().lock("k"):
            assert answer(lender) == ["lost: True", "again: None"]
    finally:
        if number == signal.SIGSTOP:
            send(signal.SIGKILL, lenders)


def parents_first(pid):
    """How many ancestors it has."""
    with open(f"/proc/{pid}/stat") as stat:
        parent = int(stat.read().rpartition(")")[2].split()[1])
    return 1 + parents_first(parent) if parent else 0


@on_postgres
@pytest.mark.parametrize("number", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_loan_lasts_while_the_helper_renews_it(store, start, number):
    lender = start(*RUN, "k", "--", sys.executable, "-c", BORROWER)
    read_until(lender, "holds")
    lender.send_signal(number)
    with pytest.raises(keylatch.LockTimeoutError):
        keylatch.Locks.connect().acquire("k", timeout=3)
    assert answer(lender)[0] == "lost: False"


@on_postgres
def test_a_borrower_hears_why_its_lender_lost_the_hold(store, start):
    code = f"""{HEAR_SIGNALS}
import keylatch
guard = keylatch.Locks.default().acquire("k")
print("holds", flush=True)
os.read(signals, 1)
guard.check()"""
    lender = start(*RUN, "k", "--", sys.executable, "-c", code)
    read_until(lender, "holds")
    subprocess.run([KEYLATCH, "unlock", "--yes", "k"], check=True, capture_output=True)
    *_, borrowers_error, lenders_error = lender.communicate()[0].splitlines()
    why = lenders_error.removeprefix("keylatch: the hold was lost: ")
    assert "LockLostError" in borrowers_error and why in borrowers_error
    assert lender.returncode == 76


@on_postgres
@pytest.mark.parametrize("inner", [(), (KEYLATCH, "run", "--ttl=3600", "k", "lent", "--")])
def test_a_loss_that_only_the_release_finds_exits_with_76(store, start, inner):
    unlock = KEYLATCH, "unlock", "--yes", "k"
    run = start(KEYLATCH, "run", "--ttl=3600", "lent" if inner else "k", "--", *inner, *unlock)
    assert "the hold was lost" in run.communicate()[0]
    assert run.returncode == 76


WORK = "echo ready; while :; do sleep 0.02; done"
LISTENER = HEAR_SIGNALS + 'print("ready", flush=True)\nprint_signals_until_input()'


@on_postgres
@pytest.mark.parametrize("inner_key", ["k", "other"])
def test_a_loss_interrupts_the_command_of_nested_runs_once(store, relay, start, inner_key):
    command = *RUN, "k", "--", *RUN, inner_key, "--", sys.executable, "-c", LISTENER
    outer = start(*command, **store.env(relay.port))
    read_until(outer, "ready")
    relay.cut()
    with keylatch.Locks.connect().lock(["k", "other"]):
        said = outer.communicate("\n")[0]
    assert (said.count("lost the keys"), said.count("signal "), outer.returncode) == (2, 1, 76)


@on_postgres
@pytest.mark.parametrize(
    "script",
    [
        f"{KEYLATCH} run --ttl=3 k -- sh -c '{WORK}' & wait $!",
        f"{KEYLATCH} run --ttl=3 k -- setsid --fork --wait sh -c '{WORK}'",
        f"{KEYLATCH} run --ttl=3 --kill-on-loss k -- setsid --fork --wait sh -c '{WORK}'",
        f"{KEYLATCH} run --ttl=3 k -- sh -c \"trap : INT; sh -c '{WORK}' & wait; wait\"",
    ],
    ids=["the run is in the background", "su", "su, killed", "the work is in the background"],
)
def test_a_loss_stops_work_that_an_interrupt_would_miss(store, relay, start, script):
    job = start("sh", "-c", script, **store.env(relay.port))
    read_until(job, "ready")
    relay.cut()
    # The work has the pipe open for as long as it runs.
    assert "lost the keys" in job.communicate()[0]
    assert job.returncode == 76


@on_postgres
def test_a_loss_interrupts_a_command_that_went_on_after_ctrl_c(store, relay, start):
    run = start(*RUN, "k", "--", sys.executable, "-c", LISTENER, **store.env(relay.port))
    read_until(run, "ready")
    until(lambda: any(words.endswith(" witness ") for words in session_of(run).values()))
    os.killpg(run.pid, signal.SIGINT)
    assert run.stdout.readline() == "signal 2\n"
    relay.cut()
    assert "lost the keys" in read_until(run, "signal 2")


@on_postgres
def test_no_fence_falls_when_a_request_has_lent_keys_and_others(store, start):
    show = """import keylatch, os
fences = [os.environ["KEYLATCH_FENCE"]]
for keys in "a", "b", ["a", "b"]:
    with keylatch.Locks.default().lock(keys) as guard:
        fences.append(guard.fence)
print("fences", *fences)"""
    job = f'printenv KEYLATCH_FENCE; read go; {KEYLATCH} run a b -- {sys.executable} -c "$0"'
    lender = start(KEYLATCH, "run", "a", "--", "sh", "-c", job, show)
    lenders_fence = lender.stdout.readline().strip()
    locks = keylatch.Locks.connect()
    with locks.lock("b") as last_holder_of_b:
        pass
    _, steps_fence, of_a, of_b, of_both = lender.communicate("\n")[0].split()
    assert (steps_fence, of_a, of_both) == (lenders_fence, lenders_fence, "None")
    with locks.lock("b") as next_holder_of_b:
        assert last_holder_of_b.fence < int(of_b) < next_holder_of_b.fence


@pytest.mark.parametrize("store", ["postgres", "s3"], indirect=True)
def test_a_step_that_reaches_the_store_by_another_name_is_told(store, relay, start):
    other_name = [f"{name}={value}" for name, value in store.env(relay.port).items()]
    lender = start(*RUN, "k", "--", "env", *other_name, *RUN, "k", "--", "true")
    said = lender.communicate()[0]
    assert 'cannot borrow "k"' in said and "the same URL" in said
    assert lender.returncode == 2


@pytest.mark.parametrize("store", ["postgres", "s3"], indirect=True)
def test_a_step_behind_someone_who_waits_for_the_lent_key_is_told(store, start):
    job = f"echo holds; read go; {KEYLATCH} run a b -- true"
    lender = start(KEYLATCH, "run", "a", "--", "sh", "-c", job)
    read_until(lender, "holds")
    other = start(KEYLATCH, "run", "a", "b", "--", "true")
    read_until(other, "waiting for")
    assert "deadlock" in lender.communicate("\n")[0]
    assert (lender.returncode, other.wait()) == (2, 0)


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_step_has_the_fence_of_its_lent_keys_only_if_they_have_one(store, start):
    def fences(*runs):
        """That of the outermost run, and that of the innermost."""
        nested = " ".join(f"{KEYLATCH} run {keys} --" for keys in runs[1:])
        script = f"printenv KEYLATCH_FENCE; {nested} printenv KEYLATCH_FENCE"
        return start(KEYLATCH, "run", runs[0], "--", "sh", "-c", script).communicate()[0].split()

    assert len(fences("d", "e", "d e")) == 1
    # Each key has a queue of its own, so the other's fence can be lower or higher.
    for other in "cfgh":
        outer, inner = fences("b", f"b {other}")
        assert inner == outer
