"""Where settings come from, and what a store that cannot be used says."""

import subprocess
from pathlib import Path

import keylatch
import pytest
from rig import KEYLATCH
from servers import PASSWORD, free_port

OBJECT = "locks/keylatch.locks.json"
SAMPLES = Path(__file__).parents[1] / "samples"
on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
on_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


def run(*args, exit_code=2):
    """A new process, because a table reads the environment once."""
    done = subprocess.run(
        [KEYLATCH, "run", *args, "k", "--", "echo", "ran"], capture_output=True, text=True
    )
    assert PASSWORD not in done.stderr
    assert (done.returncode, done.stdout) in [(0, "ran\n"), (exit_code, "")], done.stderr
    return done.stderr or "ran"


def test_an_unreachable_store_is_an_error(store, use):
    use(store.env(free_port()))
    assert "refused" in run()
    with pytest.raises(keylatch.LockBackendError, match="refused") as raised:
        keylatch.Locks.connect().acquire("k")
    assert raised.value.code == "KEYLATCH_BACKEND"


def test_a_silent_store_is_an_error_and_not_a_timeout(store, relay, use):
    use(store.env(relay.port))
    relay.cut()
    assert "did not answer" in run("--timeout", "2")


def test_a_missing_database_or_bucket_is_an_error(store, use):
    store.name = "missing"
    use(store.env())
    assert "cannot lock" in run()


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_line_break_in_a_credential_is_named(store, use):
    use({"AWS_SESSION_TOKEN": "dummy\n"})
    assert "line break" in run()


def test_bad_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(keylatch.LockBackendError, match="KEYLATCH_URL"):
        keylatch.Locks.connect()
    assert "cannot lock in redis" in run("--url", f"redis://me:{PASSWORD}@127.0.0.1")
    assert "cannot be read" in run("--url", f"postgres://me:a/{PASSWORD}@127.0.0.1/db")
    assert "cannot be read" in run("--url", "locks")
    assert list(tmp_path.iterdir()) == []


def test_the_url_wins_over_the_directory_except_for_dir(tmp_path, use):
    use({"KEYLATCH_URL": (tmp_path / "shared").as_uri()})
    with keylatch.Locks.in_directory(tmp_path / "shared").lock("k"):
        assert subprocess.run([KEYLATCH, "run", "--timeout=0", "k", "--", "true"]).returncode == 75
        assert keylatch.Locks.connect().try_acquire("k") is None
        assert run("--dir", tmp_path / "other") == "ran"
        keylatch.Locks.in_directory().try_acquire("k").release()


@on_postgres
def test_the_least_permissions(store, use):
    assert run() == "ran"
    grants = f"""CREATE ROLE runner LOGIN PASSWORD '{PASSWORD}';
        GRANT USAGE ON SCHEMA keylatch TO runner;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA keylatch TO runner"""
    store.server.sql(store.name, grants)
    assert run("--url", store.env()["KEYLATCH_URL"].replace("admin", "runner")) == "ran"


def check_sample():
    locks = keylatch.Locks.connect()
    [entry] = locks.snapshot()
    [holder] = entry.holders
    assert (entry.key, holder.label, holder.limit, holder.pid, holder.host) == (
        "a",
        "hi",
        2,
        42,
        "runner",
    )
    assert locks.try_acquire("a") is None
    with locks.lock("a", limit=2) as guard:
        assert guard.fence > 8_000_000_000_000_000
