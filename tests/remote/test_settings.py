"""Where settings come from, and what a store that cannot be used says."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keylatch
import pytest
from rig import KEYLATCH
from servers import PASSWORD, Postgres, free_port

SAMPLES = Path(__file__).parents[1] / "samples"
on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
on_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)


def run(*args):
    """A new process, because a table reads the environment once."""
    done = subprocess.run(
        [KEYLATCH, "run", *args, "k", "--", "echo", "ran"], capture_output=True, text=True
    )
    assert PASSWORD not in done.stderr
    assert (done.returncode, done.stdout) in [(0, "ran\n"), (2, "")], done.stderr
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


def test_bad_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(keylatch.LockBackendError, match="KEYLATCH_URL"):
        keylatch.Locks.connect()
    assert "no engine for redis" in run("--url", f"redis://me:{PASSWORD}@127.0.0.1")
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
def test_the_pg_variables_and_the_password_file(store, use, tmp_path):
    use(
        {
            "KEYLATCH_URL": "postgres://",
            "PGHOST": "127.0.0.1",
            "PGPORT": store.server.port,
            "PGUSER": "admin",
            "PGDATABASE": store.name,
        }
    )
    (tmp_path / "pgpass").write_text(f"# mine\r\n127.0.0.1:*:*:admin:{PASSWORD}\r\n")
    use({"PGPASSFILE": tmp_path / "pgpass"})
    assert run() == "ran"
    use({"PGPASSWORD": f"not-{PASSWORD}"})
    assert "password authentication failed" in run()


def test_tls():
    with Postgres(tls=True) as server:
        url = server.new_store().env()["KEYLATCH_URL"]
        named, trusted = url.replace("127.0.0.1", "localhost"), f"sslrootcert={server.certificate}"
        assert run("--url", f"{named}?sslmode=verify-full&{trusted}") == "ran"
        assert run("--url", f"{url}?sslmode=verify-ca&{trusted}") == "ran"
        assert run("--url", f"{url}?sslmode=require") == "ran"
        assert "not valid for name" in run("--url", f"{url}?sslmode=verify-full&{trusted}")
        assert "certificate" in run("--url", f"{named}?sslmode=verify-full")
        # This spelling reaches the same server, and does not count as loopback.
        assert "certificate" in run("--url", url.replace("127.0.0.1", "[::ffff:127.0.0.1]"))


@on_postgres
def test_clients_that_make_the_schema_at_once(store):
    with ThreadPoolExecutor(12) as pool:
        assert all(
            said == "ran" or "waiting for" in said for said in pool.map(lambda _: run(), range(12))
        )


@on_postgres
def test_the_least_permissions(store, use):
    assert run() == "ran"
    grants = f"""CREATE ROLE runner LOGIN PASSWORD '{PASSWORD}';
        GRANT USAGE ON SCHEMA keylatch TO runner;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA keylatch TO runner"""
    store.server.sql(store.name, grants)
    assert run("--url", store.env()["KEYLATCH_URL"].replace("admin", "runner")) == "ran"


@on_postgres
def test_the_pinned_schema_opens_and_a_newer_one_is_refused(store):
    store.server.sql(store.name, (SAMPLES / "postgres-1.sql").read_text())
    check_sample()
    store.server.sql(store.name, "UPDATE keylatch.state SET version = 2")
    assert "version 2" in run()


@on_s3
def test_the_pinned_object_opens_and_a_newer_one_is_refused(store):
    path = f"{store.name}/locks/keylatch.locks.json"
    store.server.http("PUT", path, (SAMPLES / "object-1.json").read_bytes())
    check_sample()
    store.server.http("PUT", path, json.dumps({"version": 2}).encode())
    assert "version 2" in run()
    store.server.http("PUT", path, b"{")
    assert "is not a list of keylatch's claims" in run()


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


@on_s3
def test_a_store_that_ignores_conditions_is_refused(store, use):
    use(store.server.new_store("careless").env())
    assert "ignores conditional writes" in run()
    assert "ignores conditional writes" in run()


@on_s3
def test_aws_profiles(store, use, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "no AWS credentials" in run()
    use({"AWS_PROFILE": "ci", "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials"})
    assert 'no AWS profile named "ci"' in run()
    (tmp_path / "credentials").write_text(
        f"[ci]\r\naws_access_key_id = dummy\r\naws_secret_access_key={PASSWORD}\r\n"
    )
    assert run() == "ran"

    (tmp_path / "credentials").write_text("[ci]\nrole_arn = arn:aws:iam::123456789012:role/ci\n")
    (tmp_path / "aws").write_text(
        """#!/bin/sh\necho '{"AccessKeyId": "dummy", "SecretAccessKey": "dummy"}'; : >"$0.ran"\n"""
    )
    (tmp_path / "aws").chmod(0o755)
    use({"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert run() == "ran" and (tmp_path / "aws.ran").exists()

    monkeypatch.delenv("AWS_ALLOW_HTTP")
    assert "AWS_ALLOW_HTTP" in run()


@on_s3
def test_status_and_an_idle_client_write_nothing(store):
    status = subprocess.run([KEYLATCH, "status"], capture_output=True, text=True)
    assert status.stdout == "no key is held\n" and f"s3://{store.name}/locks" in status.stderr
    assert b"keylatch.locks.json" not in store.server.http("GET", store.name)

    locks = keylatch.Locks.connect(ttl=1)
    locks.acquire("k").release()
    locks.snapshot()
    before = store.server.requests()
    # Several heartbeats long.
    time.sleep(1)
    assert store.server.requests() == before
