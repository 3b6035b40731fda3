"""The maps of bounded variables are exact, and the check of that would notice a fault in each."""

import pytest
from exactness import funnel_cases as cases
from exactness.exact_starts import check_exact_starts

from ppmh.graph import as_node
from ppmh.proposals.gradient.tail_warp import Warp
from ppmh.target.recentring import log_gamma
from ppmh.target.recentring.curved import Curved
from ppmh.target.recentring.proportions import Sticks


def shrink_the_curves_slope(monkeypatch):
    restored = Curved.restored

    def faulty(*arguments):
        plain, log_jacobian = restored(*arguments)
        return plain, 0.8 * log_jacobian

    monkeypatch.setattr(Curved, "restored", faulty)


def drop_the_normaliser(monkeypatch):
    monkeypatch.setattr(log_gamma, "log_peak", lambda shape: as_node(0.0))


def reverse_the_sticks(monkeypatch):
    init = Sticks.__init__
    monkeypatch.setattr(Sticks, "__init__", lambda self, x, a: init(self, x, a[..., ::-1]))


def drop_the_warps_jacobian(monkeypatch):
    monkeypatch.setattr(Warp, "log_jacobian_change", lambda *_: as_node(0.0))


@pytest.mark.parametrize(
    ("fault", "build"),
    [
        (drop_the_normaliser, cases.gamma_effects_on_counts),
        (drop_the_normaliser, cases.beta_effects),
        (shrink_the_curves_slope, cases.effects_truncated_below),
        (shrink_the_curves_slope, cases.effects_truncated_twice),
        (reverse_the_sticks, cases.dirichlet_effects),
        (drop_the_warps_jacobian, cases.softened_wall),
    ],
)
def test_exact_starts_show(fault, build, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match="the law changed"):
        check_exact_starts(build)
