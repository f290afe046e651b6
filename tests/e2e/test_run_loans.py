"""What `keylatch run` starts borrows its keys, or is told at once that it cannot."""

import os
import signal
import sys

import keylatch
import pytest
from rig import KEYLATCH, NODE_MODULES, WRAPPER, until
from stacks import APPLY, Stack, children, key_of, read_until, session_of
from test_run_family import RUN, WORK, locks, under

__all__ = ["locks", "under"]

BORROWERS = {
    "run": f"{RUN} k other -- echo borrowed",
    "run in run": f"{RUN} k -- {RUN} k -- echo borrowed",
    "python": f"""{sys.executable} -c 'import keylatch
with keylatch.Locks.default().lock("k"): print("borrowed")'""",
    "node": f"""node -e 'require("{NODE_MODULES}/keylatch").Locks.default()
      .run("k", () => console.log("borrowed"))'""",
}


@pytest.mark.parametrize("borrower", BORROWERS)
@pytest.mark.parametrize("place", ["directory", "URL"])
def test_a_descendant_borrows_the_key(rig, under, locks, borrower, place):
    env = {"KEYLATCH_URL": (rig.home / ".keylatch/locks").as_uri()} if place == "URL" else {}
    assert rig.finish(under(BORROWERS[borrower], **env)) == "borrowed\n"
    assert os.listdir(rig.home / ".keylatch/locks") == ["keylatch.format"]


def test_an_apply_borrows_the_key(rig, api):
    made = Stack(rig, api, children())
    rig.run(made.path, KEYLATCH, "run", key_of("p"), "--", WRAPPER, *APPLY)
    assert (api.conflicts, api.writes) == (0, 3)


def test_borrowers_take_turns_and_the_lender_outlasts_the_last(rig, under, locks):
    first = f"{RUN} --label first k -- sh -c '{WORK}' first >/dev/null 2>&1 &"
    second = f"until [ -e first ]; do sleep 0.02; done; {RUN} --timeout 0 k -- true"
    lender = under(f"{first} {second}; echo second ended with $?")
    assert 'held by "first"' in read_until(lender, "second ended with 75")
    read_until(lender, 'waiting for "k", held by "first"')
    assert locks.try_acquire("k") is None
    (rig.home / "first").unlink()
    rig.finish(lender)


def test_a_loan_gives_no_right_after_its_hold_or_in_another_place(rig, under, locks):
    loan = rig.finish(under("printenv KEYLATCH_LOAN")).strip()
    ask = (KEYLATCH, "run", "--timeout=0", "k", "--", "true")
    with locks.lock("k"):
        assert "timed out" in rig.run(rig.home, *ask, ok=False, KEYLATCH_LOAN=loan)
    with keylatch.Locks.in_directory(rig.home / "other").lock("k"):
        assert "timed out" in rig.finish(
            under(f"{RUN} --dir other --timeout=0 k -- true"), ok=False
        )


def test_a_shared_hold_lends_only_shared_ones(rig, under):
    rig.finish(under(f"{RUN} --shared k -- true", "--shared"))
    assert "deadlock" in rig.finish(under(f"{RUN} k -- true", "--shared"), ok=False)
    for language in "python", "node":
        assert "DeadlockError" in rig.finish(under(BORROWERS[language], "--shared"), ok=False)


def test_the_folder_of_a_killed_lender_is_removed_by_the_next(rig, under):
    lender = under("echo started; exec sleep 1000")
    read_until(lender, "started")
    os.killpg(lender.pid, signal.SIGKILL)
    rig.finish(lender, ok=False)
    until(lambda: not session_of(lender))
    rig.finish(under("true"))
    assert os.listdir(rig.home / ".keylatch/locks") == ["keylatch.format"]


def test_a_borrower_that_outlives_the_command_can_still_lend_and_borrow(rig, under):
    step = f"{WORK}; {RUN} k -- {RUN} j -- echo borrowed"
    lender = under(f"{RUN} k -- sh -c '{step}' step & until [ -e step ]; do sleep 0.02; done", "j")
    read_until(lender, "waiting for")
    (rig.home / "step").unlink()
    assert rig.finish(lender) == "borrowed\n"


def test_a_step_can_borrow_as_it_cleans_up_after_the_command_has_ended(rig, under):
    (rig.home / "work").write_text(
        f"""trap 'sh -c "{WORK.replace("$0", "stopping")}"; {RUN} k -- echo borrowed; exit' TERM
        touch working; while :; do sleep 0.02; done"""
    )
    lender = under("sh work; true")
    until((rig.home / "working").exists)
    lender.terminate()
    read_until(lender, "keeping the keys")
    (rig.home / "stopping").unlink()
    assert rig.finish(lender, ok=False) == "borrowed\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("how", ["", "setsid"], ids=["a job", "a daemon"])
def test_a_signal_stops_the_borrower_that_the_lender_waits_for(rig, under, locks, number, how):
    lender = under(f"{how} {RUN} k -- sh -c '{WORK}' step & until [ -e step ]; do sleep 0.02; done")
    read_until(lender, "waiting for")
    os.killpg(lender.pid, number)
    rig.finish(lender, ok=False)
    assert (lender.returncode, locks.snapshot()) == (-number, [])


@pytest.mark.parametrize("step", ["k b", "b"])
def test_a_step_behind_someone_who_waits_for_the_lent_key_is_told(rig, under, step):
    lender = under(f"sh -c '{WORK}' job; {RUN} {step} -- true")
    until((rig.home / "job").exists)
    other = rig.start(rig.home, KEYLATCH, "run", "--label=other", "k", "b", "--", "true")
    read_until(other, "waiting for")
    (rig.home / "job").unlink()
    said = rig.finish(lender, ok=False)
    assert 'deadlock: this request needs "b", awaited by "other"' in said
    assert f'which needs "k", held by "sh" in process {lender.pid}' in said
    rig.finish(other)


def test_a_step_waits_for_a_stranger_who_also_waits_for_the_lent_key(rig, under, locks):
    with locks.lock("b"):
        lender = under(f"sh -c '{WORK}' job; {RUN} b -- echo granted")
        until((rig.home / "job").exists)
        other = rig.start(rig.home, KEYLATCH, "run", "k", "--", "true")
        ahead = rig.start(rig.home, KEYLATCH, "run", "b", "c", "--", "true")
        for waiter in other, ahead:
            read_until(waiter, "waiting for")
        (rig.home / "job").unlink()
        read_until(lender, "waiting for")
    assert rig.finish(lender) == "granted\n"
    for waiter in other, ahead:
        rig.finish(waiter)


def test_a_step_that_cannot_reach_the_loan_is_told(rig, under):
    # To the step this is as if the folder were another user's.
    said = rig.finish(under(f'chmod 755 "$KEYLATCH_LOAN"; {RUN} k -- true'), ok=False)
    assert 'cannot borrow "k"' in said and "one user" in said


@pytest.mark.parametrize("place", ["directory", "URL"])
def test_a_borrower_hears_that_its_lender_is_dead(rig, under, locks, place):
    env = {"KEYLATCH_URL": (rig.home / ".keylatch/locks").as_uri()} if place == "URL" else {}
    (rig.home / "app.py").write_text(
        f"""import keylatch, os, subprocess
os.closerange(3, 100)
guard = keylatch.Locks.default().acquire("k")
print("lost:", guard.lost, flush=True)
subprocess.run(["sh", "-c", "{WORK}", "app"])
print("lost:", guard.lost, flush=True)"""
    )
    lender = under(f"exec {sys.executable} app.py", **env)
    assert read_until(lender, "lost:") == "lost: False\n"
    until((rig.home / "app").exists)
    lender.kill()
    until(lambda: not any(" witness" in words for words in session_of(lender).values()))
    with locks.lock("k"):
        (rig.home / "app").unlink()
        assert rig.finish(lender, ok=False) == "lost: True\n"
