import contextlib
import json
import os
import pty
import resource
import signal
import subprocess
import sys
from pathlib import Path

import keylatch
import pytest
from rig import HEAR_SIGNALS, KEYLATCH, until
from stacks import session_of, until_witnessed

LISTENER = (
    HEAR_SIGNALS
    + """
print("tty", sys.stdin.isatty(), flush=True)
print_signals_until_input()
print("read", repr(sys.stdin.readline()), flush=True)
"""
)


def sigint(action):
    """Sets what a new process inherits. A script's background job, as pytest may be, ignores it."""
    return lambda: signal.signal(signal.SIGINT, action)


@pytest.fixture
def locks(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYLATCH_DIR", str(tmp_path / "locks"))
    return keylatch.Locks.in_directory()


@pytest.fixture
def start(commands, locks):
    def start(*args, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([commands["keylatch"], *args], text=True, **pipes, **options)

    return start


@pytest.fixture
def run(start):
    def run(*args, **options):
        process = start(*args, **options)
        stdout, stderr = process.communicate("input")
        return process.returncode, stdout, stderr

    return run


def test_streams_arguments_and_exit_pass_through(run, locks):
    script = 'cat; echo "$1" >&2; exit 7'
    assert run("run", "a", "b", "--", "sh", "-c", script, "-", "$HOME; *") == (
        7,
        "input",
        "$HOME; *\n",
    )
    assert run("run", "a", "--", "sh", "-c", "kill -TERM $$")[0] == -signal.SIGTERM
    assert run("run", "a", "--", "no-such-program")[0] == 127
    assert locks.snapshot() == []


@pytest.mark.parametrize(
    "args",
    [
        ["--limit", "0"],
        ["--limit", "1.5"],
        ["--timeout", "-1"],
        ["--timeout", "nan"],
        ["--shared", "--limit", "2"],
    ],
)
def test_bad_options_are_named(run, args):
    code, stdout, stderr = run("run", *args, "a", "--", "echo", "ran")
    assert (code, stdout) == (2, "") and args[0] in stderr


@pytest.mark.parametrize("subcommand", [[], ["run"], ["status"], ["order"], ["cache"]])
def test_help_has_an_example_and_version_is_the_packages(run, subcommand):
    assert "Example:" in run(*subcommand, "--help")[1]
    assert run(*subcommand, "--version")[1].split()[-1] == keylatch.__version__


def test_it_says_for_whom_it_waits_and_times_out_with_75(run, start, locks):
    with locks.lock("a\n", label="deploy"):
        for timeout in ("0", "0.01"):
            code, stdout, stderr = run("run", "--timeout", timeout, "a\n", "--", "echo", "ran")
            assert (code, stdout) == (75, "") and f'"deploy" in process {os.getpid()}' in stderr
        args = ["run", "--shared", "a\n", "--", "echo", "ran"]
        waiter, quitter = (start(*args, preexec_fn=sigint(signal.SIG_DFL)) for _ in range(2))
        assert 'waiting for "a\\n", held by "deploy"' in waiter.stderr.readline()
        assert "waiting for" in quitter.stderr.readline()
        until(lambda: len(locks.snapshot()[0].waiters) == 2)
        quitter.send_signal(signal.SIGINT)
        assert (quitter.communicate()[0], quitter.returncode) == ("", -signal.SIGINT)
        [entry] = json.loads(run("status", "--json")[1])
        claims = [(c["pid"], c["label"], c["limit"]) for c in entry["holders"] + entry["waiters"]]
        assert claims == [(os.getpid(), "deploy", 1), (waiter.pid, "echo", None)]
        assert run("status")[1].startswith('"a\\n"\n  held by "deploy" in process')
    assert waiter.communicate()[0] == "ran\n"


def test_the_key_outlives_a_killed_keylatch_until_the_command_ends(start, locks):
    process = start("run", "a", "--", sys.executable, "-c", LISTENER)
    process.stdout.readline()
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert locks.try_acquire("a") is None
    process.communicate()
    locks.acquire("a").release()


def test_a_daemon_that_the_command_leaves_behind_does_not_keep_the_key(start, locks):
    process = start("run", "a", "--", "sh", "-c", "exec 9<&0; cat <&9 >/dev/null 2>&1 &")
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert not locks.locked("a")
    process.communicate()


# Node resets ignored signals as it starts, so the npm command never learns of them.
@pytest.mark.parametrize("commands", ["wheel"], indirect=True)
def test_the_command_inherits_an_ignored_signal(run):
    command = ["sh", "-c", "kill -INT $$; echo alive"]
    assert run("run", "a", "--", *command, preexec_fn=sigint(signal.SIG_IGN))[:2] == (0, "alive\n")


@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN], ids=["default", "ignored"])
@pytest.mark.parametrize("program", ["keylatch", "keylatch-terraform"])
def test_each_signal_arrives_once_and_prompts_work_on_a_terminal(
    commands, locks, tmp_path, program, inherited
):
    listener = tmp_path / "listener"
    listener.write_text(f"#!{sys.executable}\n{LISTENER}")
    listener.chmod(0o755)
    args = ["run", "a", "--", listener] if program == "keylatch" else ["init"]
    env = {**os.environ, "KEYLATCH_TERRAFORM": str(listener), "TF_PLUGIN_CACHE_DIR": str(tmp_path)}
    terminal, end = pty.openpty()
    # The new session takes the first terminal that it opens as its own.
    session = ["sh", "-c", 'exec "$@" <>"$0" >&0 2>&0', os.ttyname(end), commands[program], *args]
    process = subprocess.Popen(
        session, env=env, cwd=tmp_path, start_new_session=True, preexec_fn=sigint(inherited)
    )
    output = b""

    def expect(text, count=1):
        nonlocal output
        while output.count(text) < count:
            output += os.read(terminal, 1000)

    expect(b"tty True")
    until_witnessed(process)
    interrupts = [
        lambda: os.write(terminal, b"\x03"),
        lambda: os.killpg(process.pid, signal.SIGINT),
    ]
    for count, interrupt in enumerate(interrupts, 1):
        interrupt()
        expect(b"signal 2", count)
        # This one is for keylatch alone. Once it is passed on, the other has been dealt with.
        process.terminate()
        expect(b"signal 15", count)
    os.write(terminal, b"yes\n")
    expect(b"read 'yes\\n'")
    assert (process.wait(), output.count(b"signal 2"), output.count(b"signal 15")) == (0, 2, 2)
    os.close(terminal)
    os.close(end)


def catches(pid, number):
    status = Path(f"/proc/{pid}/status").read_text()
    caught = int(status.split("SigCgt:")[1].split()[0], 16)
    return bool(caught & (1 << (number - 1)))


@pytest.mark.parametrize("commands", ["wheel"], indirect=True)
def test_two_signals_to_the_group_in_one_moment_arrive_once_each(start):
    listener = "import signal; signal.signal(signal.SIGUSR1, lambda *_: None)" + LISTENER
    args = ["run", "a", "--", sys.executable, "-c", listener]
    process = start(*args, start_new_session=True, preexec_fn=sigint(signal.SIG_DFL))
    process.stdout.readline()
    witness = until_witnessed(process)
    until(lambda: catches(witness, signal.SIGUSR2))
    # Stopped, keylatch finds both signals at once when it goes on.
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)
    for number in signal.SIGINT, signal.SIGUSR1:
        os.killpg(process.pid, number)
        assert process.stdout.readline() == f"signal {number:d}\n"
    # This one is for keylatch alone. Its number is the highest, so it is passed on last.
    process.terminate()
    process.send_signal(signal.SIGCONT)
    with process:
        assert process.stdout.readline() == "signal 15\n"
        process.stdin.close()
        assert process.stdout.read() == "read ''\n"
    assert process.returncode == 0


@pytest.fixture
def listening(locks):
    """Starts a listener under `keylatch run` in a session of its own, behind these words."""
    with contextlib.ExitStack() as stack:

        def listening(*before):
            command = [*before, KEYLATCH, "run", "a", "--", sys.executable, "-c", LISTENER]
            pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
            stack.enter_context(process).stdout.readline()
            return process

        yield listening


def assert_hears_only(process, number):
    assert process.stdout.readline() == f"signal {number:d}\n"
    # This one comes after any that were passed on in error.
    marker = signal.SIGTERM if number == signal.SIGINT else signal.SIGINT
    process.send_signal(marker)
    assert process.stdout.readline() == f"signal {marker:d}\n"


def test_a_signal_by_name_or_by_executable_is_passed_on(listening):
    process = listening()
    until_witnessed(process)
    for pid in sorted(session_of(process), reverse=True):
        name, program = Path(f"/proc/{pid}/comm").read_text(), Path(f"/proc/{pid}/exe").resolve()
        if "keylatch" in name or program.name == "keylatch":
            os.kill(pid, signal.SIGTERM)
    assert_hears_only(process, signal.SIGTERM)


def test_a_witness_that_is_killed_swallows_no_signal(listening):
    process = listening()
    os.kill(until_witnessed(process), signal.SIGKILL)
    process.terminate()
    assert_hears_only(process, signal.SIGTERM)


def with_mount(what):
    return "unshare", "-Urm", "sh", "-c", f'mount {what} && exec "$@"', "-"


def test_the_command_gets_its_signal_where_there_is_no_process_table(listening):
    process = listening(*with_mount("-t tmpfs none /proc"))
    until_witnessed(process)
    process.terminate()
    assert_hears_only(process, signal.SIGTERM)


def test_the_command_gets_its_signal_where_there_is_no_shell(listening):
    process = listening(*with_mount("--bind /dev/null /bin/sh"))
    process.terminate()
    assert_hears_only(process, signal.SIGTERM)


@pytest.mark.parametrize("table", [["--mount-proc"], []], ids=["its own /proc", "the host's /proc"])
@pytest.mark.parametrize("state", ["waits", "runs"])
def test_the_first_process_of_a_container_can_be_stopped(locks, state, table):
    work = "echo started >&2; exec sleep 1000"
    command = ["unshare", "-Urpf", *table, KEYLATCH, "run", "a", "--", "sh", "-c", work]
    with (
        locks.lock("a" if state == "waits" else "other"),
        subprocess.Popen(command, text=True, stderr=subprocess.PIPE) as container,
    ):
        assert ("waiting for" if state == "waits" else "started") in container.stderr.readline()
        children = Path(f"/proc/{container.pid}/task/{container.pid}/children")
        os.kill(int(children.read_text()), signal.SIGTERM)
        assert (container.communicate()[1], container.returncode) == ("", 128 + signal.SIGTERM)
    assert locks.snapshot() == []


def test_a_full_disk_is_an_error_and_nothing_runs(run, tmp_path):
    def no_space():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    code, stdout, stderr = run("run", "a", "--", "echo", "ran", preexec_fn=no_space)
    assert (code, stdout) == (2, "") and "cannot lock in" in stderr
    assert os.listdir(tmp_path / "locks") == ["keylatch.format"]


def test_the_default_directory_is_private(run, tmp_path):
    env = {"HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    assert run("run", "a", "--", "true", env=env)[0] == 0
    directory = tmp_path / ".keylatch/locks"
    assert directory.stat().st_mode & 0o777 == 0o700
    directory.chmod(0o777)
    assert "others have access" in run("run", "a", "--", "true", env=env)[2]


def test_a_url_is_no_directory_and_status_creates_nothing(run, tmp_path):
    before = set(tmp_path.iterdir())
    code, _, said = run("run", "--dir", "s3://bucket/locks", "k", "--", "true", cwd=tmp_path)
    assert code == 2 and "--url" in said
    code, shown, said = run("status", "--dir", "missing", cwd=tmp_path)
    assert (code, shown) == (
        0,
        "no key is held\n",
    ) and f'{tmp_path}/missing", which does not exist' in said
    assert set(tmp_path.iterdir()) == before


def test_a_missing_separator_is_named(run):
    for args in ["k", "echo", "hi"], ["k", "ls", "-l"]:
        code, _, said = run("run", *args)
        assert code == 2 and "needs --" in said


def test_completions_complete(run):
    script = (
        run("completions", "bash")[1]
        + "COMP_WORDS=(keylatch run --ki); COMP_CWORD=2; "
        + "_keylatch keylatch --ki run; echo $COMPREPLY"
    )
    assert subprocess.check_output(["bash", "-c", script], text=True) == "--kill-on-loss\n"
    assert all("explain" in run("completions", shell)[1] for shell in ("zsh", "fish", "powershell"))
