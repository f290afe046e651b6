import contextlib
import os
import subprocess

import pytest
from front import Front
from relay import Relay
from rig import Rig, packed_mirror
from servers import SERVERS


@pytest.fixture(scope="session")
def server():
    """Starts each kind of server when a test first asks for it."""
    started = {}
    with contextlib.ExitStack() as stack:
        yield (
            lambda kind: (
                started.get(kind) or started.setdefault(kind, stack.enter_context(SERVERS[kind]()))
            )
        )


@pytest.fixture(autouse=True)
def use(monkeypatch, tmp_path):
    """Sets variables, in an environment that has none of the user's own."""
    for name in [
        name
        for name in os.environ
        if name.startswith(("AWS_", "AZURE_", "ARM_", "GOOGLE_", "PG", "KEYLATCH_"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("KEYLATCH_DIR", str(tmp_path / "locks"))

    def use(env):
        for name, value in env.items():
            monkeypatch.setenv(name, str(value))

    return use


@pytest.fixture(params=SERVERS)
def store(request, server, use):
    store = server(request.param).new_store()
    use(store.env())
    return store


@pytest.fixture
def relay(store):
    with Relay(store.server.port) as relay:
        yield relay


@pytest.fixture
def front(store, use):
    with Front(store.server.port) as front:
        use(store.env(front.port))
        yield front


@pytest.fixture
def start():
    """Starts a process with pipes, and kills it when the test ends."""
    with contextlib.ExitStack() as stack:

        def start(*command, **env):
            pipes = {
                "stdin": subprocess.PIPE,
                "stdout": subprocess.PIPE,
                "stderr": subprocess.STDOUT,
            }
            process = subprocess.Popen(
                command, env={**os.environ, **env}, text=True, start_new_session=True, **pipes
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    return packed_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture
def runner(tmp_path, mirror):
    """Each has a home, and so a lock directory, of its own."""

    def runner(name):
        (tmp_path / name).mkdir()
        return Rig(tmp_path / name, mirror)

    return runner
