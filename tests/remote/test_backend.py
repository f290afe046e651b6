"""`"url": "backend"`. No runner has a variable for the store, and each has a home of its own."""

import json
import pickle
import sys
from urllib.parse import urlsplit

import keylatch
import pytest
from fake_gcs import TOKEN
from rig import KEYLATCH, NODE_MODULES, TERRAFORMS, TOOLS, WRAPPER, serving, until
from servers import AZURE_KEY, PASSWORD, S3_USER
from stacks import APPLY, REQUIRED, RULES, Stack, child, children
from test_settings import on_postgres, on_s3

on_both = pytest.mark.parametrize("store", ["s3", "postgres"], indirect=True)

# Without learning, only a hold in the store keeps conflicts away.
FILE = {"root": True, "url": "backend", "learn": False, "rules": RULES}


@pytest.fixture
def api():
    with serving() as api:
        api.write_seconds = 0.05
        yield api


@pytest.fixture
def rig(runner):
    return runner("runner")


def is_bucket(store):
    return store.env()["KEYLATCH_URL"].startswith("s3")


def settings_of(store, name):
    """The type of the backend that keeps its state in `store`, and its settings."""
    if not is_bucket(store):
        url = f"{store.env()['KEYLATCH_URL']}?sslmode=disable"
        return "pg", {"conn_str": url, "schema_name": name}
    url = store.env()["AWS_ENDPOINT_URL"]
    skipped = "credentials_validation", "requesting_account_id", "metadata_api_check"
    return "s3", {
        "bucket": store.name,
        "key": name,
        "region": "us-east-1",
        "access_key": S3_USER,
        "secret_key": PASSWORD,
        "endpoints": {"s3": url, "sts": url},
        "use_path_style": True,
        **{f"skip_{each}": True for each in skipped},
    }


def in_hcl(settings):
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items())


def block(kind, settings):
    return f'terraform {{\nbackend "{kind}" {{\n{in_hcl(settings)}}}\n}}\n'


def named(store):
    """The place, as a script elsewhere would name it."""
    return f"s3://{store.name}/keylatch" if is_bucket(store) else store.env()["KEYLATCH_URL"]


def shown(store):
    return named(store).replace(f"admin:{PASSWORD}@", "")


def initialized(folder, kind, settings):
    """A folder as `init` leaves it, for a backend that Terraform cannot reach here."""
    (folder / ".terraform").mkdir(parents=True)
    record = {"version": 3, "backend": {"type": kind, "config": settings}}
    (folder / ".terraform/terraform.tfstate").write_text(json.dumps(record))
    (folder / "keylatch.json").write_text(json.dumps(FILE))
    return folder


def sees_a_hold(rig, folder, url, **env):
    with keylatch.Locks.connect(url).lock("k", label="the test"):
        return "the test" in rig.run(folder, KEYLATCH, "status", **env)


@on_both
def test_two_runners_take_turns(store, runner, api):
    first, second = [
        Stack(runner(name), api, block(*settings_of(store, name)) + children(block=name), FILE)
        for name in ("web", "api")
    ]
    # The pg backend makes one new state at a time.
    for stack in first, second:
        stack.run(*APPLY, "-refresh-only")
    locks = keylatch.Locks.connect(named(store))
    api.may_finish.clear()
    running = first.start()
    until(lambda: api.busy or running.poll() is not None)
    waiting = second.start()
    until(lambda: api.conflicts or any(entry.waiters for entry in locks.snapshot()))
    api.may_finish.set()
    for apply in running, waiting:
        assert shown(store) in first.rig.finish(apply)
    assert (api.conflicts, len(api.children)) == (0, 6)


@on_both
def test_commands_and_libraries_lock_there_and_no_secret_is_shown(store, rig, api):
    stack = Stack(rig, api, block(*settings_of(store, "web")) + child(), FILE)
    said = [stack.run(KEYLATCH_LOG="debug", KEYLATCH_REPORT=rig.home / "report")]
    said.append((rig.home / "report").read_text())
    # The command shows what keylatch gave it, and the command line of each of keylatch's processes.
    look = (
        "env; for pid in $PPID $(cat /proc/$PPID/task/*/children); do cat /proc/$pid/cmdline; done"
    )
    said.append(rig.run(stack.path, KEYLATCH, "run", "k", "--", "sh", "-c", look))

    def ask(*command, **options):
        said.append(rig.run(stack.path, *command, **options))
        return said[-1]

    python = "import keylatch; locks = keylatch.Locks.{}; print(locks, locks.locked('k'))"
    node = f"locks = require('{NODE_MODULES}/keylatch').Locks.%s; console.log(locks)"
    node += "; locks.snapshot().length && console.log('held')"
    with keylatch.Locks.connect(named(store)).lock("k", label="the test"):
        assert "the test" in ask(KEYLATCH, "status")
        assert "the test" in ask(KEYLATCH, "status", "--url", "backend")
        assert "timed out" in ask(KEYLATCH, "run", "--timeout=0", "k", "--", "true", ok=False)
        for call in "default()", "connect('backend')":
            assert ask(sys.executable, "-c", python.format(call)).endswith("True\n")
            assert ask("node", "-e", node % call).endswith("held\n")
    assert f"not held in {shown(store)}" in ask(KEYLATCH, "unlock", "k")
    assert PASSWORD not in "".join(said)


@on_both
def test_a_pickled_table_has_no_secret_and_opens_in_any_folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(initialized(tmp_path / "stack", *settings_of(store, "web")))
    with monkeypatch.context() as without_url:
        without_url.delenv("KEYLATCH_URL")
        pickles = [pickle.dumps(keylatch.Locks.default())]
    pickles.append(pickle.dumps(keylatch.Locks.connect("backend")))
    monkeypatch.chdir(tmp_path)
    with keylatch.Locks.connect(named(store)).lock("k"):
        for pickled in pickles:
            assert PASSWORD.encode() not in pickled
            assert pickle.loads(pickled).locked("k")


@on_s3
@pytest.mark.parametrize("program", ["terraform", "opentofu"])
def test_partial_configuration_a_workspace_chdir_and_a_data_folder(store, rig, api, program):
    kind, settings = settings_of(store, "web")
    (rig.home / "settings.hcl").write_text(in_hcl(settings))
    env = {"KEYLATCH_TERRAFORM": TERRAFORMS[program], "TF_DATA_DIR": "data"}
    env["TF_CLI_ARGS_init"] = "-backend-config=../settings.hcl"
    stack = Stack(rig, api, block(kind, {}) + child(), FILE, **env)
    stack.run("workspace", "new", "staging")
    assert shown(store) in rig.run(rig.home, WRAPPER, "-chdir=stack", *APPLY, **env)
    assert sees_a_hold(rig, stack.path, named(store), **env)


@on_postgres
@pytest.mark.parametrize("program", TERRAFORMS)
def test_a_saved_plan_has_its_own_backend(store, rig, api, program):
    env = {"KEYLATCH_TERRAFORM": TERRAFORMS[program]}
    stack = Stack(rig, api, block(*settings_of(store, "web")) + child(), FILE, **env)
    stack.run("plan", "-out=saved")
    # So it is on a runner that has run only `init -backend=false`.
    (stack.path / ".terraform/terraform.tfstate").unlink()
    assert shown(store) in stack.run("apply", "saved")
    assert api.writes == 1


@on_postgres
@pytest.mark.parametrize("downloads", [None, "downloads"])
def test_terragrunt_and_a_command_in_its_unit(store, rig, api, downloads):
    module, unit = rig.home / "modules/web", rig.home / "live/unit"
    module.mkdir(parents=True)
    unit.mkdir(parents=True)
    provider = f'provider "restapi" {{ uri = "{api.url}" }}\n'
    (module / "main.tf").write_text(REQUIRED + block("pg", {}) + provider + child())
    _, settings = settings_of(store, "web")
    (unit / "terragrunt.hcl").write_text(
        f'terraform {{\nsource = "{module.parent}//web"\n}}\n'
        f'remote_state {{\nbackend = "pg"\nconfig = {json.dumps(settings)}\n}}\n'
    )
    (unit.parent / "keylatch.json").write_text(json.dumps(FILE))
    env = {"TG_TF_PATH": WRAPPER, "TG_DOWNLOAD_DIR": downloads and rig.home / downloads}
    terragrunt = TOOLS / "terragrunt/bin/terragrunt"
    assert shown(store) in rig.run(unit, terragrunt, "apply", "-auto-approve", **env)
    assert sees_a_hold(rig, unit, named(store), **env)

    (unit / ".terraform").mkdir()
    left_over = {"backend": {"type": "pg", "config": {"conn_str": "dbname=old"}}}
    (unit / ".terraform/terraform.tfstate").write_text(json.dumps(left_over))
    assert "in different places" in rig.run(unit, KEYLATCH, "status", ok=False, **env)


CDKTF_APP = """
const { App, PgBackend, TerraformResource, TerraformStack } = require("cdktf");
const app = new App();
for (const name of ["api", "web"]) {
  const stack = new TerraformStack(app, name);
  new PgBackend(stack, { connStr: process.argv[1], schemaName: name });
  new TerraformResource(stack, "a", { terraformResourceType: "null_resource" });
}
app.synth();
"""


@on_postgres
def test_cdktf_and_a_command_in_its_project(store, rig):
    (rig.home / "node_modules").symlink_to(NODE_MODULES)
    (rig.home / "cdktf.json").write_text("{}")
    (rig.home / "keylatch.json").write_text(json.dumps({"url": "backend"}))
    rig.run(rig.home, "node", "-e", CDKTF_APP, settings_of(store, "")[1]["conn_str"])
    for stack in (rig.home / "cdktf.out/stacks").iterdir():
        rig.run(stack, WRAPPER, "init")
        assert shown(store) in rig.run(stack, WRAPPER, *APPLY)
    assert sees_a_hold(rig, rig.home, named(store))


@on_postgres
def test_each_form_of_a_connection_string(store, rig):
    url = urlsplit(named(store))
    pairs = f"host=127.0.0.1 port={url.port} user=admin password='{PASSWORD}' dbname={store.name}"
    in_record = initialized(rig.home / "a", "pg", {"conn_str": f"{pairs} sslmode=disable"})
    assert sees_a_hold(rig, in_record, named(store))
    in_variable = initialized(rig.home / "b", "pg", {"conn_str": None})
    assert sees_a_hold(rig, in_variable, named(store), PG_CONN_STR=pairs, PGSSLMODE="disable")
    # Terraform's driver demands TLS unless it is told otherwise.
    refusal = rig.run(in_variable, KEYLATCH, "status", ok=False, PG_CONN_STR=pairs)
    assert "TLS" in refusal and PASSWORD not in refusal


@pytest.mark.parametrize("store", ["gcs"], indirect=True)
def test_a_gcs_backend(store, rig):
    endpoint = store.env()["GOOGLE_STORAGE_CUSTOM_ENDPOINT"]
    settings = {"bucket": store.name, "access_token": TOKEN, "storage_custom_endpoint": endpoint}
    folder = initialized(rig.home / "stack", "gcs", {**settings, "prefix": "web"})
    others = {"GOOGLE_OAUTH_ACCESS_TOKEN": "other", "GOOGLE_STORAGE_CUSTOM_ENDPOINT": None}
    assert sees_a_hold(rig, folder, f"gs://{store.name}/keylatch", **others)


@pytest.mark.parametrize("store", ["azure"], indirect=True)
def test_an_azurerm_backend(store, rig):
    settings = {"storage_account_name": "dummy", "container_name": store.name, "key": "web"}
    folder = initialized(rig.home / "stack", "azurerm", {**settings, "access_key": AZURE_KEY})
    azurite = f"BlobEndpoint=http://127.0.0.1:{store.server.port}/dummy"
    url = f"az://{store.name}/keylatch"
    assert sees_a_hold(rig, folder, url, AZURE_STORAGE_CONNECTION_STRING=azurite)


def test_without_a_backend_nothing_locks_on_the_local_disk(rig, api):
    stack = Stack(rig, api, child(), FILE)
    for command in [
        (WRAPPER, *APPLY),
        (KEYLATCH, "run", "k", "--", "true"),
        (KEYLATCH, "status"),
        (sys.executable, "-c", "import keylatch; keylatch.Locks.default()"),
        ("node", "-e", f"require('{NODE_MODULES}/keylatch').Locks.default()"),
    ]:
        assert "has recorded no backend" in rig.run(stack.path, *command, ok=False)
    assert api.writes == 0 and not (rig.home / ".keylatch/locks").exists()
    stack.run("plan")
