import shutil
from functools import partial

import pytest
from rig import COMMANDS, TERRAFORMS, Rig, packed_mirror, serving
from stacks import Stack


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


@pytest.fixture(params=TERRAFORMS)
def terraform(request):
    return TERRAFORMS[request.param]


@pytest.fixture
def stack(rig, api, terraform):
    """Makes and initialises a stack, for each Terraform in turn."""
    return partial(Stack, rig, api, KEYLATCH_TERRAFORM=terraform)


@pytest.fixture(params=COMMANDS)
def commands(request):
    """The commands, as each package installs them."""
    return COMMANDS[request.param]
