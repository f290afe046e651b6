import os

import pytest
from rig import COMMANDS, Rig, packed_mirror

os.environ["JSII_SILENCE_WARNING_DEPRECATED_NODE_VERSION"] = "1"


@pytest.fixture(scope="session")
def mirror(tmp_path_factory):
    return packed_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture
def rig(tmp_path, mirror):
    return Rig(tmp_path, mirror)


@pytest.fixture(params=COMMANDS)
def commands(request):
    """The commands, as each package installs them."""
    return COMMANDS[request.param]
