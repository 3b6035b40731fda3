"""A few of the random networks. `random_networks.py` runs any number."""

import pytest
from fuzz.random_networks import judge

from ppmh.proposals import default


@pytest.mark.parametrize("seed", range(8))
def test_the_default_is_right(seed):
    errors, _ = judge(seed)
    assert not errors


def test_moves_of_single_elements_are_wrong_and_warned_of(monkeypatch):
    monkeypatch.setattr(default, "RULES", [x for x in default.RULES if x is not default.move_ties])
    warnings = [messages for errors, messages in map(judge, range(4)) if errors]
    assert warnings and all(warnings)
