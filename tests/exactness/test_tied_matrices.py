"""The moves for tied unknowns leave their targets unchanged, and a fault in any of them shows."""

import numpy as np
import pytest
from exactness import default_cases, faults, tied_cases
from exactness.discrete_cases import check_matrix
from exactness.exact_starts import check_exact_starts

from ppmh import math as m
from ppmh.proposals.tied import carry, redraw, shift
from ppmh.proposals.tied.sets import ColouredSets, SetProposal


@pytest.mark.parametrize("name", tied_cases.CASES)
def test_the_target_is_unchanged(name):
    check_matrix(tied_cases.CASES[name])


def favour_one_direction(monkeypatch):
    step = shift.signed_step
    monkeypatch.setattr(shift, "signed_step", lambda *x: m.maximum(step(*x), step(*x)))


def put_followers_at_their_typical_values(monkeypatch):
    followed = lambda self, _, unknown, moved: moved[self.elements.followers[unknown]]  # noqa: E731
    monkeypatch.setattr(SetProposal, "followed", followed)


def judge_all_sets_by_the_whole_density(monkeypatch):
    whole = lambda self, point, _: point.log_density + np.zeros(self.width)  # noqa: E731
    monkeypatch.setattr(ColouredSets, "log_density", whole)


def halve_the_log_density(monkeypatch):
    log_density = ColouredSets.log_density
    monkeypatch.setattr(ColouredSets, "log_density", lambda *x: log_density(*x) / 2)


def redraw_on_the_way_up_only(monkeypatch):
    monkeypatch.setattr(
        redraw, "_differ", lambda before, after: (after.p > before.p) | (after.p == 0)
    )


@pytest.mark.parametrize(
    ("fault", "build"),
    [
        (faults.drop_hastings_term, tied_cases.gate_by_default),
        (
            put_followers_at_their_typical_values,
            tied_cases.joint_gibbs_with_a_follower_that_is_not_fixed,
        ),
        (favour_one_direction, tied_cases.shift),
        (judge_all_sets_by_the_whole_density, tied_cases.shifts_side_by_side_under_one_sum),
        (faults.drop_hastings_term, tied_cases.listed_states_in_rows),
        (halve_the_log_density, tied_cases.swap),
        (faults.swap_proposal_densities, tied_cases.redraw_with_slack),
        (redraw_on_the_way_up_only, tied_cases.redraw_in_rows_over_two_generations),
    ],
)
def test_a_matrix_shows(fault, build, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match="the law changed"):
        check_matrix(build)


def test_exact_starts_show_counts_that_are_carried_one_way_only(monkeypatch):
    monkeypatch.setattr(carry, "_gain", lambda before, after, _: m.floor(after - before))
    with pytest.raises(AssertionError, match="the law changed"):
        check_exact_starts(default_cases.counts_carried_with_their_rate)
