import os
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from rig import COMMANDS, TERRAFORMS, TOOLS, Rig, packed_mirror, serving
from service import Service
from stacks import Stack, key_of


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    return packed_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture
def rig(tmp_path, mirror):
    yield Rig(tmp_path, mirror)
    # Each test has its own copies of the providers.
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.fixture
def api():
    with serving() as api:
        api.write_seconds = 0.05
        yield api


@pytest.fixture
def service():
    with Service() as service:
        yield service


@pytest.fixture
def publish(rig):
    """Puts a program into the only mirror, as a provider."""
    mirror = rig.home / "own-mirror"
    source = f'filesystem_mirror {{ path = "{mirror}" }}'
    rig.config.write_text(f"provider_installation {{\n{source}\n}}")
    del rig.env["TF_PLUGIN_CACHE_DIR"]
    [package] = TOOLS.glob("terraform/plugins/*/*/null/*/*")

    def publish(text, name="null", version="1.0.0"):
        folder = mirror / "registry.terraform.io/hashicorp" / name / version / package.name
        folder.mkdir(parents=True)
        (folder / f"terraform-provider-{name}").write_text(text)
        (folder / f"terraform-provider-{name}").chmod(0o755)

    return publish


@pytest.fixture
def lists(rig, service, publish):
    """Makes a stack with so many entries on each of two parents, for python_provider.py."""
    program = Path(__file__).with_name("python_provider.py")
    publish(f'#!/bin/sh\nexec "{sys.executable}" "{program}"\n', "lists")

    class Lists(Stack):
        def write(self, count):
            parent = '${count.index % 2 == 0 ? "p" : "q"}'
            body = f'count = {2 * count}\npath = "{key_of(parent)}"\nname = count.index'
            (self.path / "main.tf").write_text(f'resource "lists_entry" "each" {{\n{body}\n}}')

    return lambda count: Lists(rig, service, count, None, SERVICE_URL=service.url)


def pytest_generate_tests(metafunc):
    """Only a smoke set runs on every Terraform, unless `make test-all` asks for more."""
    if "terraform" in metafunc.fixturenames:
        is_smoke_test = metafunc.definition.get_closest_marker("every_version")
        names = list(TERRAFORMS) if is_smoke_test or os.getenv("TEST_ALL") else ["terraform"]
        metafunc.parametrize("terraform", names, indirect=True)


@pytest.fixture
def terraform(request):
    return TERRAFORMS[request.param]


@pytest.fixture
def stack(rig, api, terraform):
    """Makes and initialises a stack."""
    return partial(Stack, rig, api, KEYLATCH_TERRAFORM=terraform)


@pytest.fixture(params=COMMANDS)
def commands(request):
    """The commands, as each package installs them."""
    return COMMANDS[request.param]
