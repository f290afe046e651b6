"""PostgreSQL as it really runs: restarts, crashes, failovers, old schemas, and psql's settings."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import keylatch
import pytest
from certificates import certificate
from rig import KEYLATCH, until
from servers import PASSWORD, Postgres
from test_settings import SAMPLES, check_sample, on_postgres, run

RUNNER = f"""CREATE ROLE {{0}} LOGIN PASSWORD '{PASSWORD}';
    GRANT USAGE ON SCHEMA keylatch TO {{0}};
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA keylatch TO {{0}}"""


def status():
    return subprocess.run([KEYLATCH, "status"], capture_output=True, text=True).stderr


@pytest.fixture
def own_server(use):
    """A server that the test may change as it likes."""
    with Postgres() as server:
        use(server.env("postgres", server.port))
        yield server


def test_only_a_crash_pauses_grants_and_status_says_so(own_server):
    assert run("--ttl=3600") == "ran"
    own_server.control("restart", "fast")
    assert run("--timeout=0") == "ran" and "nothing is granted" not in status()
    own_server.sql("postgres", "DELETE FROM keylatch.sessions; CHECKPOINT")
    own_server.control("restart")
    # The long lease is over, so it no longer counts.
    assert "nothing is granted for 54 s" in status()
    assert "crash or a failover" in run("--timeout=0", exit_code=75)


def test_a_crash_undoes_no_grant_and_a_release_that_it_undoes_loses_no_other_hold(own_server):
    own_server.sql("postgres", "ALTER SYSTEM SET synchronous_commit = off")
    own_server.sql("postgres", "ALTER SYSTEM SET wal_writer_delay = '10s'")
    own_server.control("restart", "fast")
    locks = keylatch.Locks.connect(ttl=120)
    with locks.lock("kept") as guard:
        locks.acquire("released").release()
        own_server.control("restart")
        assert [entry.key for entry in locks.snapshot()] == ["kept", "released"]
        assert locks.try_acquire("any") is None
        until(lambda: [entry.key for entry in locks.snapshot()] == ["kept"])
        assert not guard.lost


def test_a_client_finds_the_primary_among_several_and_follows_a_failover(own_server, use):
    with Postgres(standby_of=own_server) as standby:
        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{own_server.port}"
        url = f"postgres://admin:{PASSWORD}@{hosts}/postgres?target_session_attrs=read-write"
        locks = keylatch.Locks.connect(url, ttl=2)
        with locks.lock("k"):
            assert "timed out" in run("--timeout=0", "--ttl=2", exit_code=75)
        standby.control("promote")
        # The old primary stays up, and keeps its connections.
        own_server.sql("postgres", "ALTER SYSTEM SET default_transaction_read_only = on")
        own_server.sql("postgres", "SELECT pg_reload_conf()")
        until(lambda: own_server.sql("postgres", "SHOW transaction_read_only") == [("on",)])
        with locks.lock("k") as guard:
            assert (guard.fence,) in standby.sql("postgres", "SELECT ticket FROM keylatch.claims")


@on_postgres
def test_too_many_clients_is_waited_out(store, start):
    assert run() == "ran"
    store.server.sql(store.name, RUNNER.format(role := f"limited_{store.name}"))
    store.server.sql(store.name, f"ALTER ROLE {role} CONNECTION LIMIT 0")
    url = store.env()["KEYLATCH_URL"].replace("admin", role)
    waiter = start(KEYLATCH, "run", "--url", url, "k", "--", "true")
    log = store.server.folder / "log"
    until(lambda: log.read_text().count(f'too many connections for role "{role}"') > 8)
    store.server.sql(store.name, f"ALTER ROLE {role} CONNECTION LIMIT -1")
    assert waiter.wait() == 0


@on_postgres
def test_a_call_that_is_repeated_does_not_make_the_store_seem_full(store):
    assert run() == "ran"
    record = {"keys": [], "limit": 1, "pid": 1, "host": "h"}
    call = {"session": "s", "is_first": True, "lease_ms": 9000, "release": [], "shrink": []}
    call |= {"watched": [], "add": [[number, record] for number in range(9000)]}
    for sequence in 1, 2:
        text = json.dumps({**call, "sequence": sequence})
        [(reply,)] = store.server.sql(store.name, f"SELECT keylatch.apply('{text}')")
        assert (reply["is_full"], reply["own_claims"]) == (False, 9000)


@on_postgres
def test_the_first_schema_is_migrated_under_its_holders_and_its_clients_take_turns(store):
    def sql(statement):
        return store.server.sql(store.name, statement)

    sql((SAMPLES / "postgres-1.sql").read_text())
    sql(RUNNER.format(role := f"runner_{store.name}"))
    as_runner = "--url", store.env()["KEYLATCH_URL"].replace("admin", role)
    # A user who may not migrate it works with it as it is, unless that is unsafe.
    assert run(*as_runner) == "ran"
    unsafe = as_runner[1] + "?options=-c%20synchronous_commit%3Doff"
    assert "schema's owner" in run("--url", unsafe)

    check_sample()
    assert sql("SELECT version, revision FROM keylatch.state") == [(1, 3)]
    assert run(*as_runner) == run("--url", unsafe) == "ran"
    # This is a call as that release makes it.
    record = {"keys": [b"k".hex()], "limit": 1, "pid": 42, "host": "runner"}
    call = {"session": "s", "sequence": 2, "is_first": False, "lease_ms": 54000, "renews": True}
    call |= {"release": [], "shrink": [], "add": [[2, record]], "watched": [2]}
    [(reply,)] = sql(f"CALL keylatch.write('{json.dumps(call)}', NULL)")
    assert json.loads(reply).items() >= {"version": 1, "own_claims": 2, "paused_ms": 0}.items()
    assert "process 42" in run("--timeout=0", exit_code=75)

    sql("UPDATE keylatch.state SET version = 2")
    assert "version 2" in run()


@on_postgres
@pytest.mark.parametrize("revision", [1, 2])
def test_a_role_that_may_only_read_can_after_a_migration(store, revision):
    def sql(statement):
        return store.server.sql(store.name, statement)

    sql((SAMPLES / "postgres-1.sql").read_text())
    role = f"reader_{store.name}"
    sql(RUNNER.format(role).replace(", INSERT, UPDATE, DELETE", ""))
    if revision == 2:
        sql((SAMPLES / "postgres-2.sql").read_text())
    check_sample()
    as_reader = keylatch.Locks.connect(store.env()["KEYLATCH_URL"].replace("admin", role))
    assert as_reader.locked("a")
    with pytest.raises(keylatch.LockBackendError, match="permission denied"):
        as_reader.acquire("k")


@on_postgres
def test_a_user_who_may_not_migrate_the_second_schema_locks_and_unlocks_in_it(store):
    for sample in "postgres-1.sql", "postgres-2.sql":
        store.server.sql(store.name, (SAMPLES / sample).read_text())
    store.server.sql(store.name, RUNNER.format(role := f"runner_{store.name}"))
    url = store.env()["KEYLATCH_URL"].replace("admin", role)
    assert run("--url", f"{url}?options=-c%20synchronous_commit%3Doff") == "ran"
    subprocess.run([KEYLATCH, "unlock", "--yes", "--url", url, "a"], check=True)
    assert store.server.sql(store.name, "SELECT revision, claims FROM keylatch.state") == [(2, 0)]


@on_postgres
def test_clients_that_make_the_schema_at_once(store):
    with ThreadPoolExecutor(12) as pool:
        outcomes = list(pool.map(lambda _: run(), range(12)))
    assert all(said == "ran" or "waiting for" in said for said in outcomes)


@on_postgres
def test_each_way_to_name_a_database_reaches_it(store, use, tmp_path, monkeypatch):
    url, port = store.env()["KEYLATCH_URL"], store.server.port
    pairs = f"host=127.0.0.1 port={port} user=admin dbname={store.name}"
    (tmp_path / "services").write_text("[app]\r\n" + pairs.replace(" ", "\r\n"))
    (tmp_path / "pgpass").write_text(f"# mine\r\n127.0.0.1:*:*:admin:{PASSWORD}\r\n")
    use({"PGPASSFILE": tmp_path / "pgpass", "PGSERVICEFILE": tmp_path / "services"})
    in_variables = {"PGHOST": "127.0.0.1", "PGPORT": port, "PGUSER": "admin"}
    with keylatch.Locks.connect().lock("k"):
        for given, variables in [
            ("postgres://", {**in_variables, "PGDATABASE": store.name}),
            ("postgres://", {"PGSERVICE": "app", "PGDATABASE": "postgres"}),
            ("postgres://", {"PG_CONN_STR": url}),
            ("postgres://", {"PG_CONN_STR": pairs}),
            (url.replace("postgres:", "postgresql+psycopg:"), {}),
            (f"{url}?schema=public&connection_limit=1", {}),
        ]:
            with monkeypatch.context() as scope:
                for name, value in variables.items():
                    scope.setenv(name, str(value))
                assert "timed out" in run("--url", given, "--timeout=0", exit_code=75)
    assert '"other" is in no service file' in run("--url", "postgres://?service=other")
    assert "sslcrl" in run("--url", f"{url}?sslcrl=file")
    use({"PGPASSWORD": f"not-{PASSWORD}"})
    assert "password authentication failed" in run("--url", "postgres://?service=app")


@pytest.mark.parametrize("protocol", ["TLSv1.2", "TLSv1.3"])
@pytest.mark.parametrize("kind", ["self-signed", "version 1", "issued"])
def test_certificates(kind, protocol, tmp_path, use):
    authority, stranger = certificate(tmp_path, "ca"), certificate(tmp_path, "stranger")
    extensions = "subjectAltName=DNS:localhost" if kind == "issued" else None
    own = certificate(tmp_path, "localhost", None if kind == "self-signed" else "ca", extensions)
    root = own if kind == "self-signed" else authority
    with Postgres(tls=own, options=f"-c ssl_max_protocol_version={protocol}") as server:
        url = server.env("postgres", server.port)["KEYLATCH_URL"]
        named = url.replace("127.0.0.1", "localhost")
        assert run("--url", f"{url}?sslmode=require") == "ran"
        assert run("--url", f"{url}?sslmode=verify-ca&sslrootcert={root}") == "ran"
        assert "certificate" in run("--url", f"{url}?sslmode=verify-ca&sslrootcert={stranger}")
        assert "ame" in run("--url", f"{url}?sslmode=verify-full&sslrootcert={root}")
        if kind == "issued":
            # This spelling reaches the same server, and does not count as loopback.
            assert "certificate" in run("--url", url.replace("127.0.0.1", "[::ffff:127.0.0.1]"))
        (tmp_path / ".postgresql").mkdir()
        (tmp_path / ".postgresql/root.crt").write_bytes(root.read_bytes())
        use({"HOME": tmp_path})
        assert run("--url", f"{named}?sslmode=verify-full") == "ran"
