"""A lock directory, as one Python process meets it. `tests/e2e` has several languages at once."""

import asyncio
import os
import subprocess
import sys
import tempfile

import keylatch
import pytest

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs flock, /proc or setuid")

HOLDER = """
import keylatch, sys
guard = keylatch.Locks.in_directory(sys.argv[1]).acquire([str(n) for n in range(1500)])
print(flush=True)
sys.stdin.read()
guard.release()
"""


@pytest.fixture
def locks(tmp_path):
    return keylatch.Locks.in_directory(tmp_path)


@pytest.fixture
def holder(tmp_path):
    """Another process, with 1,500 keys."""
    with subprocess.Popen(
        [sys.executable, "-c", HOLDER, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        yield process


@pytest.mark.parametrize(
    "url", ["s3://bucket/locks", "postgres://me:secret@db/app", "file:///locks"]
)
def test_a_url_is_no_directory(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KEYLATCH_DIR", url)
    for args in [url], []:
        with pytest.raises(keylatch.LockDirectoryError, match="URL") as raised:
            keylatch.Locks.in_directory(*args)
        assert "secret" not in str(raised.value)
    assert os.listdir() == []


def test_leaving_a_block_frees_the_keys_that_no_reentry_has(locks):
    with locks.lock(["a", "c"]):
        inner = locks.acquire("a", reentrant=True)
    assert [entry.key for entry in locks.snapshot()] == ["a"]
    inner.release()
    assert locks.snapshot() == []


@on_linux
def test_a_stopped_process_blocks_no_thread_or_loop_and_defeats_no_timeout(tmp_path, spawn):
    import fcntl

    events = []
    locks = keylatch.Locks.in_directory(
        tmp_path, warn_after=0, on_event=lambda event: events.append(event.type)
    )

    async def main():
        waiting = asyncio.create_task(locks.acquire_async("k"))
        while "slow" not in events:
            await asyncio.sleep(0)
        with pytest.raises(keylatch.LockTimeoutError):
            await locks.acquire_async("other", timeout=0.01)
        trying = spawn(locks.try_acquire, "third")
        while not trying.running():
            await asyncio.sleep(0)
        stopped.close()
        trying.result().release()
        (await waiting).release()

    with open(tmp_path / "keylatch.format") as stopped:
        fcntl.flock(stopped, fcntl.LOCK_EX)
        asyncio.run(main())


@on_linux
def test_abandoned_waits_and_a_large_map_need_few_threads_and_files(tmp_path, holder, script):
    code = f"""
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    locks, keys = keylatch.Locks.in_directory({str(tmp_path)!r}), [str(n) for n in range(1500)]
    counts = lambda: [len(os.listdir(f"/proc/self/{{what}}")) for what in ("task", "fd")]
    before = counts()
    for key in keys[:200]:
        try:
            locks.acquire(key, timeout=0.001)
        except keylatch.LockTimeoutError:
            pass
    while counts() != before:
        time.sleep(0.01)
    threading.Thread(target=lambda: (queued(100), os.kill({holder.pid}, 9))).start()
    print(locks.map(str, keys, key=str, concurrency=4) == keys)
    """
    assert script(code) == ["True"]


@on_linux
def test_a_strict_umask_locks_nobody_out(tmp_path, script):
    code = f"""
    os.umask(0o077)
    with keylatch.Locks.in_directory({str(tmp_path)!r}).lock("k"):
        print(*(oct(entry.stat().st_mode & 0o444) for entry in os.scandir({str(tmp_path)!r})))
    """
    assert script(code) == ["0o444"] * 2


@on_linux
def test_a_claim_that_cannot_be_read_is_an_error_and_never_free(script):
    with tempfile.TemporaryDirectory() as folder, keylatch.Locks.in_directory(folder).lock("k"):
        os.chmod(folder, 0o1777)
        [claim] = [entry for entry in os.scandir(folder) if entry.name.endswith(".claim")]
        os.chmod(claim, 0)
        code = f"""
        if os.geteuid() == 0:
            os.setuid(65534)
        locks = keylatch.Locks.in_directory({folder!r})
        for call in locks.snapshot, lambda: locks.locked("k"), lambda: locks.try_acquire("k"):
            try:
                call()
            except keylatch.LockDirectoryError as error:
                print("denied" in str(error))
        """
        assert script(code) == ["True"] * 3
