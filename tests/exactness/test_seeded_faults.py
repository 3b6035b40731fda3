"""Break the real sampler in known ways; the checks of exactness must notice each."""

import pytest
from exactness import default_cases, faults, jump_cases, proposal_cases, rough_cases
from exactness import discrete_cases as discrete
from exactness.exact_starts import check_exact_starts

CHANGED, STALE, SHARED = "the law changed", "density of another point", "share their noise"


@pytest.mark.parametrize(
    ("fault", "build", "finding"),
    [
        (faults.drop_hastings_term, discrete.gibbs, CHANGED),
        (faults.drop_hastings_term, discrete.custom, CHANGED),
        (faults.swap_proposal_densities, discrete.conditional_distribution, CHANGED),
        (faults.keep_stale_densities, discrete.joint_proposal_then_separate_steps_twice, CHANGED),
        (faults.keep_stale_densities, discrete.independent_distribution, STALE),
        (faults.repeat_noise_in_loops, discrete.gibbs, CHANGED),
    ],
)
def test_a_matrix_shows(fault, build, finding, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        discrete.check_matrix(build)


@pytest.mark.parametrize(
    ("fault", "build", "finding"),
    [
        (faults.drop_hastings_term, proposal_cases.conditional_distribution, CHANGED),
        (faults.swap_proposal_densities, proposal_cases.independent_distribution, CHANGED),
        (faults.drop_jacobian, default_cases.dense_metric, CHANGED),
        (faults.shrink_recentring_jacobian, default_cases.centred_hierarchy, CHANGED),
        (faults.keep_stale_densities, proposal_cases.steps_in_turn, CHANGED),
        (faults.skip_the_paths_back, rough_cases.retried_paths, CHANGED),
        (jump_cases.drop_the_mixtures_ratio, jump_cases.jumps_between_bounded_modes, CHANGED),
        (jump_cases.drop_the_change_of_volume, jump_cases.jumps_under_recentring, CHANGED),
        (jump_cases.take_the_likeliest_labels, jump_cases.jumps_with_labels, CHANGED),
        (faults.bounce_too_softly, rough_cases.walls_with_corners, CHANGED),
        (faults.judge_rows_without_jacobians, rough_cases.steps_in_a_simplex, CHANGED),
        (faults.walk_farther_up_than_down, rough_cases.change_times, CHANGED),
        (faults.give_two_chains_one_key, proposal_cases.conditional_distribution, SHARED),
    ],
)
def test_exact_starts_show(fault, build, finding, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=finding):
        check_exact_starts(build)
