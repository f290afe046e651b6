"""A quick slice of `make differential`."""

import pytest
from cases import STOPS, case_for
from play import differences, linked_mirror

WANTED = [*STOPS, "ephemeral", "function", "provider for_each", "module", "provisioner"]
WANTED += ["http backend", "saved plan", "TF_CLI_ARGS", "fault: before", "fault: after", "oldest"]


def seeds_that_cover(features):
    """A few seeds whose cases have all the features between them."""
    missing, seeds = set(features), []
    while missing:
        seeds.append(max(range(200), key=lambda seed: len(case_for(seed).features & missing)))
        missing -= case_for(seeds[-1]).features
    return seeds


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", seeds_that_cover(WANTED))
def test_the_wrapper_does_what_plain_terraform_does(tmp_path, seed):
    found, _, _ = differences(case_for(seed), tmp_path, linked_mirror(tmp_path / "mirror"))
    assert found == []
