"""What `keylatch run` starts works inside its hold, and has stopped before the hold ends."""

import os
import signal
import sys

import keylatch
import pytest
from rig import KEYLATCH, NODE_MODULES, WRAPPER, until
from stacks import APPLY, Stack, children, key_of, read_until, session_of, until_witnessed

RUN = f"{KEYLATCH} run"
# Works for as long as the file is there.
WORK = "touch $0; while [ -e $0 ]; do sleep 0.02; done"


@pytest.fixture
def locks(rig):
    return keylatch.Locks.in_directory(rig.home / ".keylatch/locks")


@pytest.fixture
def under(rig):
    """Starts a script under `keylatch run`."""
    return lambda script, *options, **env: rig.start(
        rig.home, KEYLATCH, "run", *options, "k", "--", "sh", "-c", script, **env
    )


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


def test_a_signal_in_the_commands_first_moment_is_passed_on(rig, under):
    script = "trap 'echo stopped; exit' TERM; kill $PPID; for n in $(seq 500); do sleep 0.02; done"
    for process in [under(script) for _ in range(10)]:
        assert "stopped" in process.communicate()[0]


# Takes its time over SIGTERM, until the test lets it end.
SLOW_TO_STOP = f"""trap 'sh -c "{WORK.replace("$0", "stopping")}"; exit' TERM
touch working; while :; do sleep 0.02; done"""


@pytest.mark.parametrize("to", ["keylatch", "group"])
def test_the_key_is_kept_until_the_commands_children_have_stopped(rig, under, locks, to):
    (rig.home / "work").write_text(SLOW_TO_STOP)
    process = under("sh work; echo done")
    until((rig.home / "working").exists)
    until_witnessed(process)
    (os.kill if to == "keylatch" else os.killpg)(process.pid, signal.SIGTERM)
    until((rig.home / "stopping").exists)
    read_until(process, "keeping the keys")
    assert locks.try_acquire("k") is None
    (rig.home / "stopping").unlink()
    rig.finish(process, ok=False)
    assert (process.returncode, session_of(process)) == (-signal.SIGTERM, {})


def test_a_background_job_that_ignores_ctrl_c_is_stopped_and_a_daemon_is_not(rig, under):
    quiet = ">/dev/null 2>&1"
    daemon = f"setsid sh -c '{WORK}; touch outlived' daemon {quiet}"
    process = under(f"{daemon} & sh -c '{WORK}' job & sh -c '{WORK}' main")
    until(lambda: all((rig.home / name).exists() for name in ("daemon", "job", "main")))
    until_witnessed(process)
    os.killpg(process.pid, signal.SIGINT)
    rig.finish(process, ok=False)
    assert session_of(process) == {}
    (rig.home / "daemon").unlink()
    until((rig.home / "outlived").exists)


def test_terraform_gets_one_signal_and_keeps_its_providers(rig, api):
    made = Stack(rig, api, children(1))
    api.may_finish.clear()
    process = rig.start(made.path, KEYLATCH, "run", "k", "--", WRAPPER, *APPLY)
    until(lambda: api.busy)
    process.terminate()
    output = read_until(process, "Stopping operation")
    api.may_finish.set()
    output += process.communicate()[0]
    assert "Two interrupts" not in output and "did not respond" not in output
    assert made.addresses() == ["restapi_object.c[0]"]
