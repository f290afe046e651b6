"""What `keylatch run` starts has stopped before the hold ends."""

import os
import signal
import sys

import keylatch
import pytest
from rig import HEAR_SIGNALS, KEYLATCH, WRAPPER, until
from stacks import APPLY, Stack, children, read_until, session_of, until_witnessed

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


# Prints its signals for as long as the file `listening` is there.
LISTENER = (
    HEAR_SIGNALS
    + """
open("listening", "w").close()
while select.select([signals], [], [], 0.02)[0] or os.path.exists("listening"):
    if select.select([signals], [], [], 0)[0]:
        print("signal", os.read(signals, 1)[0], flush=True)
"""
)
LISTEN = f"{sys.executable} listener.py"
SHAPES = {
    # Unlike a shell, xargs ends at once when it is interrupted.
    "nested": f"exec xargs {RUN} k -- {RUN} other -- {LISTEN}",
    "under su": f"setsid --fork --wait {LISTEN}",
    "nested under su": f"setsid --fork --wait {RUN} k -- {LISTEN}",
    "background": f"{RUN} k -- {LISTEN} & wait",
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("shape", "send"),
    [(shape, os.kill) for shape in SHAPES] + [("nested", os.killpg), ("background", os.killpg)],
)
def test_the_work_gets_one_signal_and_is_waited_for(rig, under, locks, shape, send, number):
    (rig.home / "listener.py").write_text(LISTENER)
    process = under(SHAPES[shape])
    until((rig.home / "listening").exists)
    until_all_are_witnessed(process)
    send(process.pid, number)
    said = read_until(process, "keeping the keys")
    assert locks.try_acquire("k") is None
    (rig.home / "listening").unlink()
    said += rig.finish(process, ok=False)
    assert [line for line in said.splitlines() if "signal" in line] == [f"signal {number}"]


def until_all_are_witnessed(process):
    def has_a_witness_for_each_run():
        commands = session_of(process).values()
        runs = sum(command.startswith(RUN) for command in commands)
        return runs == sum(command.endswith(" witness ") for command in commands)

    until(has_a_witness_for_each_run)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_nested_run_in_the_background_is_stopped_by_an_interrupt(rig, under, send):
    process = under(f"{RUN} other -- sh -c '{WORK}' job & wait")
    until((rig.home / "job").exists)
    until_all_are_witnessed(process)
    send(process.pid, signal.SIGINT)
    rig.finish(process, ok=False)
    assert (process.returncode, session_of(process)) == (-signal.SIGINT, {})


def test_a_script_and_its_step_are_interrupted_at_once(under):
    # If the step ends before bash has the signal too, bash goes on.
    for _ in range(10):
        process = under("exec bash -c 'sleep 1000; echo went on'")
        until(lambda: "sleep 1000 " in session_of(process).values())  # noqa: B023
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[0], process.returncode) == ("", -signal.SIGINT)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("inner", [(), (KEYLATCH, "run", "k", "--")], ids=["one run", "two runs"])
def test_terraform_gets_one_signal_and_keeps_its_providers(rig, api, number, inner):
    made = Stack(rig, api, children(1))
    api.may_finish.clear()
    process = rig.start(made.path, KEYLATCH, "run", "k", "--", *inner, WRAPPER, *APPLY)
    until(lambda: api.busy)
    process.send_signal(number)
    output = read_until(process, "Stopping operation")
    api.may_finish.set()
    output += process.communicate()[0]
    assert "Two interrupts" not in output and "did not respond" not in output
    assert made.addresses() == ["restapi_object.c[0]"]
