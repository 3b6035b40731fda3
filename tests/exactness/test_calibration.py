"""A short simulation-based calibration of the default pipeline."""

import pytest
from exactness import faults
from exactness.calibration import MODELS, passes, regression, replicate, table

REPLICATIONS = 60


@pytest.mark.parametrize("simulate", MODELS)
def test_ranks_are_uniform(simulate):
    rows = table([replicate(simulate, number) for number in range(REPLICATIONS)])
    assert passes(rows), rows


def test_too_narrow_a_posterior_shows(monkeypatch):
    faults.count_terms_twice(monkeypatch)
    assert not passes(table([replicate(regression, number) for number in range(REPLICATIONS)]))
