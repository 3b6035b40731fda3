"""The checks at the end of a run. Each cause has one warning, which says what to do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppmh._errors import warn
from ppmh.distributions import CustomDist, Flat
from ppmh.graph import FLOAT, Array
from ppmh.kernel.kernel import Kernel
from ppmh.model.joint import Role
from ppmh.proposals.base import Proposal
from ppmh.proposals.elementwise.colouring import ElementwiseProposal
from ppmh.proposals.elementwise.fixed_total import Exchange
from ppmh.proposals.given.random_walk import RandomWalk
from ppmh.results.collapse import HUGE, collapsed
from ppmh.results.fast_diagnostics import FEWEST_DRAWS, Screening
from ppmh.target.target import Target

GOOD_RHAT = 1.01
_ESS_PER_CHAIN, _ENOUGH_ESS = 100, 400
_MOST_EXACT = 40  # elements that ArviZ is asked about
_TOO_BOLD, _TOO_TIMID = 0.1, 0.7  # a fixed walk's acceptance rate


def _some(items: Iterable[Any], most: int = 5) -> str:
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if words[most:] else "")


def check_nans(count: int, first: Mapping[str, Array]) -> None:
    """Warn if the log-density was NaN or +inf at any candidate."""
    if count:
        with np.printoptions(threshold=12):
            place = _some((f"{name} = {value}" for name, value in first.items()), 12)
        warn(
            f"The log-density was +inf or NaN at {count} candidates, first at {place}. They were "
            "rejected, so the posterior leaves out that region. Evaluate your function there and "
            "fix it, or return -inf if the region is meant to be impossible."
        )


def check_convergence(
    kernel: Kernel, draws: Mapping[str, Array], stats: Mapping[str, Array]
) -> None:
    """Warn of each reason to doubt these draws, which are shaped (chain, draw, ...)."""
    for message in _doubts(kernel, draws, stats):
        warn(message)


def _doubts(
    kernel: Kernel, draws: Mapping[str, Array], stats: Mapping[str, Array]
) -> Iterator[str]:
    chains, length = stats["lp"].shape
    if length < FEWEST_DRAWS:
        yield f"{length} draws per chain are too few to check for convergence. Raise `draws`."
        return
    rates = stats["accepted"].reshape(chains, length, -1).mean(axis=1)
    steps = list(zip(kernel.proposals, rates.T, strict=False))
    target = kernel.layout.target
    drifting = _drifting(target, steps, draws, stats["lp"])
    if not drifting and (ends := collapsed(target, draws)):
        places = _some(f"{name} to {end:g}" for name, end in ends.items())
        yield (
            f"The chains collapse at the end of a range: {places}. "
            "The posterior seems to be improper there, so the draws mean nothing. A scale "
            "collapses when the model can fit its data exactly: look for constant or repeated "
            "data, or give a prior that vanishes at that end, such as a LogNormal."
        )
        return
    stuck = {} if drifting else _stuck(target, steps, draws)  # as they are after overflow
    if stuck:
        which = np.flatnonzero(np.any(list(stuck.values()), axis=0))
        fixed = [p for p, _ in steps if not p.adapts]
        is_fixed = any(unknown.name in stuck for p in fixed for unknown in p.block.unknowns)
        yield (
            f"Chains {_some(which, 16)} are stuck: {_some(stuck)} never moved in {length} draws, "
            "so the summary, ESS and R-hat mean nothing. Check the start, and that the density is "
            "positive and finite around it."
            + (" Try other steps, or the default proposal." if is_fixed else "")
        )
    if drifting:
        yield (
            f"The chains drift in {_some(drifting)} and do not settle, so the posterior may be "
            "improper. Give each a proper prior, or check that your density has a finite "
            "integral. If it has, R-hat and ESS are still poor: raise `tune` and `draws`."
        )
    for proposal, rate in steps:
        if not drifting and (advice := _walk_advice(proposal, rate.mean(), chains * length)):
            yield advice
    if not stuck and not drifting:  # either would explain any R-hat and ESS
        yield from poor_mixing(Screening(draws), chains, length, "swap_rate" in stats)


def _stuck(
    target: Target, steps: Sequence[tuple[Proposal, Array]], draws: Mapping[str, Array]
) -> dict[str, Array]:
    """Return, by variable, the chains in which it should have moved and did not."""
    still = {name: _still(draws[name]) for name in _names(target) if name in draws}
    everything = [*still.values()]
    # One discrete unknown can rightly be certain. Several that all stand still are locked.
    frozen = np.hstack(everything).all(axis=1) if sum(x.shape[1] for x in everything) > 1 else False
    stuck = {}
    for proposal, rate in steps:
        unknowns = [u for u in proposal.block.unknowns if u.value.size]
        idle = np.all([still[u.name].all(axis=1) if u.name in still else rate == 0
                       for u in unknowns], axis=0)  # fmt: skip
        tries_neighbours = isinstance(proposal, ElementwiseProposal | Exchange)
        for unknown in unknowns:
            if unknown.value.dtype != FLOAT:
                chains = idle & frozen if tries_neighbours else idle
            elif unknown.name not in still:
                chains = rate == 0
            elif unknown.coordinate.size == unknown.value.size:
                chains = still[unknown.name].any(axis=1)
            else:  # a constraint can fix some elements, such as a correlation matrix's diagonal
                chains = still[unknown.name].all(axis=1) & bool(unknown.coordinate.size)
            if chains.any():
                stuck[unknown.name] = chains
    return stuck


def _names(target: Target) -> list[str]:
    return [unknown.name for unknown in target.unknowns.values() if unknown.value.size]


def _still(draws: Array) -> Array:
    """Return, by chain and element, whether all draws are equal."""
    flat = draws.reshape(*draws.shape[:2], -1)
    still = flat[:, 0] == flat[:, -1]
    return still & (flat == flat[:, :1]).all(axis=1) if still.any() else still


def _drifting(
    target: Target, steps: Sequence[tuple[Proposal, Array]], draws: Mapping[str, Array], lp: Array
) -> list[str]:
    """Name the variables that have no proper prior, and that run away or spread without end."""
    flat = {t.name for t in target.terms if t.role is Role.PRIOR and t.total.is_constant}
    found = []
    for proposal, rate in steps:
        for unknown in proposal.block.unknowns:
            if unknown.name not in draws or not unknown.value.size:
                continue
            values = draws[unknown.name]
            if unknown.name in flat or isinstance(unknown.dist, Flat | CustomDist):
                # A badly scaled walk spreads slowly too, but there the density still changes.
                is_fit = (
                    not isinstance(proposal, RandomWalk) or _TOO_BOLD < rate.mean() < _TOO_TIMID
                )
                spread = _spread(values)
                if (
                    _is_huge(values)
                    or (is_fit and spread > 0.7)
                    or (spread > 0.5 and _is_level(values, lp))
                ):
                    found.append(unknown.name)
    return found


def _is_huge(draws: Array) -> bool:
    return not (np.abs(draws[:, -1]) < HUGE).all()


def _is_level(draws: Array, lp: Array) -> bool:
    """Whether many moves leave the density as it is."""
    moved = (draws[:, 1:] != draws[:, :-1]).reshape(len(lp), lp.shape[1] - 1, -1).any(axis=2)
    return bool((np.abs(np.diff(lp))[moved] < 1e-6).mean() > 0.15)


def _spread(draws: Array) -> float:
    """Return how far an element goes in long times: 1 for free diffusion, 0.2 once settled."""
    marks = draws[:, :: max(1, draws.shape[1] // 128)].astype(FLOAT)
    lag = marks.shape[1] // 6
    if lag < 10:
        return 0.0
    with np.errstate(all="ignore"):
        near, far = (np.square(marks[:, k:] - marks[:, :-k]).mean(axis=(0, 1)) for k in (1, lag))
        return float(np.sqrt(np.nan_to_num(far / (lag * near))).max())


def _walk_advice(proposal: Proposal, rate: float, trials: int) -> str | None:
    """Return a better scale for a fixed walk whose acceptance rate is far from useful."""
    if not isinstance(proposal, RandomWalk) or _TOO_BOLD <= rate <= _TOO_TIMID:
        return None
    block = proposal.block
    is_discrete = any(unknown.value.dtype != FLOAT for unknown in block.unknowns)
    if trials < 100 or (is_discrete and (rate > _TOO_TIMID or proposal.increment is not None)):
        return None
    from scipy.special import stdtrit

    # On a round normal in d dimensions, a normal step of scale s is accepted with probability
    # 2 P(t < -s √d / 2), where t is Student's with d degrees of freedom.
    wanted, seen = 0.234 + 0.15 / block.size, np.clip(rate, 0.5 / trials, 1 - 0.5 / trials)
    factor = stdtrit(block.size, wanted / 2) / stdtrit(block.size, seen / 2)
    if proposal.increment is not None:
        fix = f"Multiply its increments by about {factor:.2g}"
    elif proposal.cov is not None:
        fix = f"Multiply `cov` by about {factor**2:.2g}"
    elif proposal.scale.ndim:
        fix = f"Multiply `scale` by about {factor:.2g}"
    else:
        fix = f"Try scale={float(f'{proposal.scale * factor:.2g}'):g}"
    return (
        f"The random walk on {_some(u.name for u in block.unknowns)} has an acceptance rate of "
        f"{rate:.1%}, so its steps are too {'large' if rate < _TOO_BOLD else 'small'}; about 20 "
        f"to 40% works best. {fix}, or leave out the proposal to have it tuned."
    )


def rhat_text(rhat: float) -> str:
    """Chains that stand apart have any R-hat at all, and its digits say nothing."""
    return "R-hat over 10" if rhat > 10 else f"R-hat {rhat:.3f}"


def _chance_rhat(screening: Screening, chains: int, length: int, least_ess: float) -> Array:
    """Return the R-hat that no element reaches by chance in 99 of 100 converged runs."""
    freedom = 2 * chains - 1
    # Wilson and Hilferty's quantile of χ² / freedom, at a normal quantile of 0.01 / elements.
    normal = np.sqrt(2 * np.log(100 * max(1, np.isfinite(screening.ess).sum()))) - 0.7
    ratio = (1 - 2 / (9 * freedom) + normal * np.sqrt(2 / (9 * freedom))) ** 3
    ess = np.fmax(np.fmin(screening.ess, screening.folded_ess), least_ess)
    return np.maximum(np.sqrt(1 + 2 * (ratio * chains / ess - 1 / length)), GOOD_RHAT)


def poor_mixing(
    screening: Screening, chains: int, length: int, is_tempered: bool = False
) -> Iterator[str]:
    """Yield the warnings on R-hat and ESS, with ArviZ's figures."""
    least_ess = min(_ENOUGH_ESS, _ESS_PER_CHAIN * chains)
    limits = _chance_rhat(screening, chains, length, least_ess)
    doubtful = screening.doubtful(least_ess, limits if chains > 1 else np.inf)
    firsts = {screening.variable(each): each for each in doubtful[:1000][::-1]}
    chosen = dict.fromkeys([*doubtful[:_MOST_EXACT], *list(firsts.values())[-_MOST_EXACT:]])
    figures = {each: screening.exact(each) for each in chosen}
    apart = {each: rhat for each, (rhat, _) in figures.items() if rhat > limits[each]}
    slow = {e: ess for e, (_, ess) in figures.items() if ess < least_ess and e not in apart}

    def worst(elements: list[int]) -> str:
        by_variable: dict[str, int] = {}
        for each in elements:
            by_variable.setdefault(screening.variable(each), each)
        return _some(
            f"{screening.label(each)} ("
            + (f"{rhat_text(figures[each][0])}, " if chains > 1 else "")
            + f"ESS {figures[each][1]:.0f})"
            for each in by_variable.values()
        )

    if apart:
        modes = "add rungs or a hotter one" if is_tempered else "use `temperatures`"
        yield (
            f"The chains disagree on {worst(sorted(apart, key=apart.__getitem__, reverse=True))}; "
            f"R-hat should be below {GOOD_RHAT}. Raise `tune` and `draws`. If the trace plot "
            f"shows chains in separate modes, {modes}."
        )
    if slow:
        longer = np.ceil(1.5 * least_ess / max(min(slow.values()), 1))
        yield (
            f"Few effective draws of {worst(sorted(slow, key=slow.__getitem__))}; reliable "
            f"summaries need an ESS of {least_ess}. Run about {longer:.0f} times as long: "
            f"`draws={longer * length:.0f}`."
        )
