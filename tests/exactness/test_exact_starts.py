"""Chains that start at exact draws are still exact after some compiled steps."""

import pytest
from exactness.continuous_cases import CASES
from exactness.exact_starts import check_exact_starts


@pytest.mark.parametrize("name", CASES)
def test_the_law_is_unchanged(name):
    check_exact_starts(CASES[name])
