import pytest
from surface import LISTINGS


@pytest.mark.parametrize("path", LISTINGS, ids=lambda path: path.stem)
def test_the_public_surface_is_as_recorded(path):
    """A line may be added, with `make api`. Changing or removing one breaks someone's program."""
    assert "\n".join(LISTINGS[path]()) + "\n" == path.read_text()
