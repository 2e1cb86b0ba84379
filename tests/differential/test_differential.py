"""A few cases of each family. `python -m tests.differential` tries many more."""

import pytest

from tests.differential.checks import FAMILIES, check

_COUNT, _MOST_DRAWS = 8, 80


@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_the_runtime(family, tmp_path):
    counted = 0
    for seed in range(_MOST_DRAWS):
        counted += check(family, seed, tmp_path)
        if counted == _COUNT:
            return
    pytest.fail(f"the runtime accepted only {counted} of {_MOST_DRAWS} cases")
