"""The stores, on loopback and with dummy credentials. The benchmarks use them too."""

import base64
import contextlib
import hmac
import itertools
import os
import re
import shutil
import socket
import subprocess
import tempfile
from email.utils import formatdate
from functools import cache
from pathlib import Path
from urllib.request import Request, urlopen

import boto3
import psycopg2
from fake_gcs import TOKEN, FakeGcs
from front import Front
from rig import NODE_MODULES, ROOT, until

PASSWORD = "dummy-password"
S3_USER = "dummy"
AZURE_KEY = base64.b64encode(b"dummy-key").decode()
NAMES = (f"store{number}" for number in itertools.count())

# PostgreSQL and PgBouncer refuse to run as root.
UNPRIVILEGED = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


@cache
def tool(name):
    return Path(subprocess.check_output([ROOT / "scripts/tool.sh", name], text=True).strip())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url):
    with contextlib.suppress(OSError), urlopen(url):
        return True


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def unprivileged_folder():
    with tempfile.TemporaryDirectory() as folder:
        if UNPRIVILEGED:
            shutil.chown(folder, UNPRIVILEGED["user"])
        yield Path(folder)


class Store:
    """An empty place to lock in. `env(port)` has the variables that reach it through that port."""

    def __init__(self, server, name):
        self.server, self.name = server, name

    def env(self, port=None):
        return self.server.env(self.name, port or self.server.port)


class Postgres(contextlib.ExitStack):
    def __init__(self, tls=None, standby_of=None, options=""):
        """`tls` is the file of a certificate, with its key beside it."""
        super().__init__()
        self.folder, self.port = self.enter_context(unprivileged_folder()), free_port()
        if standby_of:
            primary = standby_of.env("postgres", standby_of.port)["KEYLATCH_URL"]
            program = (tool("postgresql") / "initdb").resolve().with_name("pg_basebackup")
            self.run(program, "-d", primary, "-RNcfast", "-Ddata")
        else:
            (self.folder / "password").write_text(PASSWORD)
            flags = "-Uadmin", "-Ascram-sha-256", "--pwfile=password", "--no-sync"
            self.run(tool("postgresql") / "initdb", *flags, "data")
        self.options = f"-p {self.port} -h 127.0.0.1 -k '' -N 200 {options}"
        if tls:
            for suffix in ".crt", ".key":
                copy = shutil.copy(tls.with_suffix(suffix), self.folder / f"data/server{suffix}")
                shutil.chown(copy, self.folder.stat().st_uid)
            self.options += " -l"
        self.control("start")
        self.callback(self.control, "stop")

    def run(self, *command):
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, **UNPRIVILEGED
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def control(self, action, mode="immediate"):
        """An immediate stop is a crash."""
        flags = "-Ddata", "-llog", "-m", mode, "-o", self.options
        self.run(tool("postgresql") / "pg_ctl", action, *flags)

    def connect(self, database="postgres"):
        connection = psycopg2.connect(self.env(database, self.port)["KEYLATCH_URL"])
        connection.autocommit = True
        return connection

    def sql(self, database, statement):
        with (
            contextlib.closing(self.connect(database)) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_store(self):
        self.sql("postgres", f"CREATE DATABASE {(name := next(NAMES))}")
        return Store(self, name)

    def env(self, name, port):
        return {"KEYLATCH_URL": f"postgres://admin:{PASSWORD}@127.0.0.1:{port}/{name}"}


class PgBouncer(contextlib.ExitStack):
    """In transaction mode, with a PostgreSQL of its own."""

    def __init__(self):
        super().__init__()
        self.postgres, self.port = self.enter_context(Postgres()), free_port()
        folder = self.postgres.folder
        (folder / "users").write_text(f'"admin" "{PASSWORD}"\n')
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nmax_client_conn = 500\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
        )
        self.enter_context(
            running(
                tool("pgbouncer") / "pgbouncer", "-q", "pgbouncer.ini", cwd=folder, **UNPRIVILEGED
            )
        )
        until(lambda: listens(self.port))
        self.env = self.postgres.env

    def new_store(self):
        return Store(self, self.postgres.new_store().name)


class S3(contextlib.ExitStack):
    """MinIO. `client` is boto3's."""

    def __init__(self):
        super().__init__()
        self.port, folder = free_port(), self.enter_context(tempfile.TemporaryDirectory())
        env = {
            "PATH": os.environ["PATH"],
            "HOME": folder,
            "MINIO_ROOT_USER": S3_USER,
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = tool("minio") / "minio", "server", f"--address=127.0.0.1:{self.port}"
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.enter_context(running(*command, f"{folder}/data", env=env, **quiet))
        url = f"http://127.0.0.1:{self.port}"
        until(lambda: answers(f"{url}/minio/health/cluster"))
        self.client = boto3.Session(S3_USER, PASSWORD).client("s3", "us-east-1", endpoint_url=url)

    def new_store(self, prefix=""):
        self.client.create_bucket(Bucket=(name := prefix + next(NAMES)))
        return Store(self, name)

    def env(self, name, port):
        return {
            "KEYLATCH_URL": f"s3://{name}/locks",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": S3_USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
        }


class Azurite(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        flags = [
            "--blobHost=127.0.0.1",
            "--blobPort=0",
            "--inMemoryPersistence",
            "--disableTelemetry",
            "--silent",
            "--skipApiVersionCheck",
        ]
        env = {**os.environ, "AZURITE_ACCOUNTS": f"dummy:{AZURE_KEY}"}
        folder = self.enter_context(tempfile.TemporaryDirectory())
        azurite = self.enter_context(
            running(
                NODE_MODULES / ".bin/azurite-blob",
                *flags,
                cwd=folder,
                env=env,
                stdout=subprocess.PIPE,
            )
        )
        listening = next(line for line in azurite.stdout if "listens on" in line)
        self.port = int(re.search(r":(\d+)$", listening)[1])

    def new_store(self):
        name, headers = (
            next(NAMES),
            {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2021-08-06"},
        )
        lines = [
            "PUT",
            *[""] * 11,
            *map(":".join, headers.items()),
            f"/dummy/dummy/{name}",
            "restype:container",
        ]
        signature = hmac.digest(base64.b64decode(AZURE_KEY), "\n".join(lines).encode(), "sha256")
        headers["Authorization"] = f"SharedKey dummy:{base64.b64encode(signature).decode()}"
        urlopen(
            Request(
                f"http://127.0.0.1:{self.port}/dummy/{name}?restype=container",
                None,
                headers,
                method="PUT",
            )
        ).close()
        return Store(self, name)

    def env(self, name, port):
        connection = (
            f"AccountName=dummy;AccountKey={AZURE_KEY};BlobEndpoint=http://127.0.0.1:{port}/dummy"
        )
        return {"KEYLATCH_URL": f"az://{name}/locks", "AZURE_STORAGE_CONNECTION_STRING": connection}


class Gcs(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.fake = FakeGcs()
        self.port = self.enter_context(Front(answer=self.fake.answer)).port

    def new_store(self):
        self.fake.buckets.add(name := next(NAMES))
        return Store(self, name)

    def env(self, name, port):
        return {
            "KEYLATCH_URL": f"gs://{name}/locks",
            "GOOGLE_STORAGE_CUSTOM_ENDPOINT": f"http://127.0.0.1:{port}/storage/v1/",
            "GOOGLE_OAUTH_ACCESS_TOKEN": TOKEN,
        }


SERVERS = {"postgres": Postgres, "pgbouncer": PgBouncer, "s3": S3, "azure": Azurite, "gcs": Gcs}
