"""`check_proposal`: tests by simulation whether a proposal is what it claims to be."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppmh._errors import DiscreteVariableError
from ppmh._validation import whole_number
from ppmh.graph import BOOL, FLOAT, INT, Array, as_array
from ppmh.kernel.step import MetropolisHastings
from ppmh.proposal_check.diagnosis import ProposalDiagnosis
from ppmh.proposal_check.harness import ProposalHarness
from ppmh.proposals.base import Proposal
from ppmh.proposals.given.custom import Custom
from ppmh.proposals.given.from_distribution import as_proposal

FALSE_ALARM_RATE = 1e-3


@dataclass(frozen=True, repr=False)
class ProposalReport:
    """True if no problem was found. Its text says what is wrong."""

    problems: tuple[str, ...]
    notes: tuple[str, ...]  # what is wasteful but exact
    moves: int  # the accepted trial moves that the verdict rests on

    def __bool__(self) -> bool:
        return not self.problems

    def __repr__(self) -> str:
        passed = f"The proposal passed: {self.moves:,} trial moves agree with its Hastings term."
        lines = [f"- {line}" for line in (*self.problems, *self.notes)]
        return "\n".join([passed if self else "The proposal failed.", *lines])


def check_proposal(
    proposal: Any,
    at: Any = 0.5,
    *,
    also_at: Sequence[Any] = (),
    draws: int = 20_000,
    random_seed: Any = None,
) -> ProposalReport:
    """Test whether a proposal's draws agree with its density or symmetry, and can be reversed.

    A right proposal fails less than once in 1,000 checks.

    Args:
        proposal: Any form that `MetropolisHastings` takes, or such a step.
        at: A value of the variable, near which the check looks; for a proposal of several
            variables, a dict of values in the order of its arguments. Integers stay integers.
        also_at: Further values to look near, such as one beside each bound.
        draws: Trial moves per value. Four times as many show an error half the size.
        random_seed: An integer or a NumPy generator.

    Examples:
        A step that drifts upwards is not symmetric:

        >>> import ppmh as pm
        >>> drift = pm.proposals.Custom(lambda rng, x: x + rng.normal(0.5), symmetric=True)
        >>> bool(pm.check_proposal(drift, at=1.0, draws=2000, random_seed=1))
        False
    """
    proposal = proposal.proposal if isinstance(proposal, MetropolisHastings) else proposal
    proposal = None if proposal is None else as_proposal(proposal)
    draws, rng = whole_number("draws", draws, 1000), np.random.default_rng(random_seed)
    points = [_point(value) for value in (at, *also_at)]
    parts: Sequence[Proposal | None] = proposal.parts() if proposal else [None]
    level = FALSE_ALARM_RATE / (len(points) * len(parts))
    problems, notes, moves = [], [], 0
    for (number, part), point in itertools.product(enumerate(parts, 1), points):
        # The trials may stray to where the user's formulas are undefined.
        with np.errstate(all="ignore"):
            found = _examine(part, point, draws, rng, level)
        with np.printoptions(threshold=8, precision=4):
            place = ", ".join(f"{name} = {value}" for name, value in point.items())
        place = f"Part {number} of the mixture, near {place}" if parts[1:] else f"Near {place}"
        problems += [f"{place}: {problem}" for problem in found.problems]
        notes += [f"{place}: {note}" for note in found.notes]
        moves += found.moves
    return ProposalReport(tuple(problems), tuple(notes), moves)


def _point(value: Any) -> dict[str, Array]:
    given = value if isinstance(value, Mapping) else {"x": value}
    point = {str(getattr(name, "name", name)): as_array(x) for name, x in given.items()}
    if not point or not all(x.size and np.isfinite(x).all() for x in point.values()):
        raise ValueError(f"`at` is {value!r:.80}. Give finite values that the variable can take.")
    return {name: x.astype(INT) if x.dtype == BOOL else x for name, x in point.items()}


def _examine(
    proposal: Proposal | None,
    point: dict[str, Array],
    draws: int,
    rng: np.random.Generator,
    level: float,
) -> ProposalDiagnosis:
    logq = proposal.logq if isinstance(proposal, Custom) else None
    symmetric = isinstance(proposal, Custom) and logq is None
    stated = logq and functools.partial(_stated_density, logq, list(point.values()))
    vector = np.concatenate([x.ravel() for x in point.values()], dtype=FLOAT)
    try:
        return ProposalDiagnosis(
            ProposalHarness(proposal, point, rng), vector, stated, symmetric, draws, level
        )
    except DiscreteVariableError as error:
        error.add_note("In `at`, integers stand for a discrete variable. Write 1.0 for a real.")
        raise


def _stated_density(logq: Any, point: list[Array], rows: Array) -> Array:
    """Return `logq` of each row given the point; NaN where it raises."""
    ends = np.cumsum([x.size for x in point])[:-1]

    def argument(parts: Sequence[Array]) -> Any:
        values = [p.reshape(x.shape).astype(x.dtype)[()] for p, x in zip(parts, point, strict=True)]
        return values[0] if len(values) == 1 else tuple(values)

    densities = np.full(len(rows), np.nan)
    for number, row in enumerate(rows):
        with contextlib.suppress(ValueError, ArithmeticError):
            densities[number] = np.sum(logq(argument(np.split(row, ends)), argument(point)))
    return densities
