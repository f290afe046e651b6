import pytest
from surface import LISTINGS

# rustdoc checks the stores' dependencies all over again.
PATHS = [
    pytest.param(path, marks=[pytest.mark.slow] if path.stem == "rust" else []) for path in LISTINGS
]


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_public_surface_is_as_recorded(path):
    """A line may be added, with `make api`. Changing or removing one breaks someone's program."""
    assert "\n".join(LISTINGS[path]()) + "\n" == path.read_text()
