"""Break the blockwise move in known ways; its exact-start cases must notice each."""

import numpy as np
import pytest
from exactness import block_cases, faults
from exactness.exact_starts import check_exact_starts

from ppmh.proposals.blockwise import layer
from ppmh.proposals.blockwise.frames import Frame


def drop_the_frames_jacobian(monkeypatch):
    monkeypatch.setattr(Frame, "log_volume", property(lambda frame: 0 * frame.shift[:, 0]))


def give_all_groups_one_colour(monkeypatch):
    monkeypatch.setattr(layer, "colouring", lambda patterns, count: np.zeros(count, int))


def keep_the_old_results_of_calls(monkeypatch):
    settle = layer._GroupCandidate.settle

    def faulty(self, accepted):
        return settle(self, accepted).given({x: self.current[x] for x in self.layer.grouping.boxes})

    monkeypatch.setattr(layer._GroupCandidate, "settle", faulty)


@pytest.mark.parametrize(
    ("fault", "build"),
    [
        (drop_the_frames_jacobian, block_cases.rows_with_two_levels_of_leaders),
        (faults.drop_hastings_term, block_cases.slices_in_separate_boxes),
        (give_all_groups_one_colour, block_cases.rows_tied_by_their_prior),
        (keep_the_old_results_of_calls, block_cases.slices_in_separate_boxes),
    ],
)
def test_exact_starts_show(fault, build, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match="the law changed"):
        check_exact_starts(build)
