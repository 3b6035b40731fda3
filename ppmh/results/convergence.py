"""The checks at the end of a run. Each cause has one warning, which says what to do."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppmh._errors import warn
from ppmh.distributions import CustomDist, Flat
from ppmh.distributions.supports import Range, Simplex, Support
from ppmh.graph import FLOAT, Array
from ppmh.kernel.kernel import Kernel
from ppmh.model.joint import Role
from ppmh.proposals.base import Proposal
from ppmh.results.collapse import HUGE, collapsed
from ppmh.results.fast_diagnostics import FEWEST_DRAWS, Screening
from ppmh.results.immobile import Immobile, immobile
from ppmh.results.rank_diagnostics import tail_ess
from ppmh.target.target import Target

GOOD_RHAT = 1.01
_ESS_PER_CHAIN, _ENOUGH_ESS = 100, 400
_REPEATED = 0.001  # the share of draws that may diverge straight after another one did
_MOST_EXACT = 40  # elements whose exact figures are computed


class _Step(NamedTuple):
    proposal: Proposal
    rates: Array  # of acceptance, by chain
    advice: Mapping[str, str]  # by symptom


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
    accepted = np.moveaxis(stats["accepted"].reshape(chains, length, -1), 2, 0)
    pairs = zip(kernel.proposals, accepted, strict=True)
    steps = [_Step(each, rates.mean(axis=1), each.diagnose(rates)) for each, rates in pairs]
    target = kernel.layout.target
    drifting = _drifting(target, steps, draws, stats["lp"])
    if drifting:
        yield (
            f"The chains drift in {_some(drifting)} and do not settle, so the posterior may be "
            "improper. Give each a proper prior, or check that your density has a finite "
            "integral. If it has, R-hat and ESS are still poor: raise `tune` and `draws`."
        )
        return
    if ends := collapsed(target, draws):
        places = _some(f"{name} to {end:g}" for name, end in ends.items())
        yield (
            f"The chains collapse at the end of a range: {places}. "
            "The posterior seems to be improper there, so the draws mean nothing. A scale "
            "collapses when the model can fit its data exactly: look for constant or repeated "
            "data, or give a prior that vanishes at that end, such as a LogNormal."
        )
        return
    if stuck := _stuck(target, steps, draws):
        which = np.flatnonzero(np.any(list(stuck.values()), axis=0))
        own = [x for x in steps if any(u.name in stuck for u in x.proposal.block.unknowns)]
        yield (
            f"Chains {_some(which, 16)} are stuck: {_some(stuck)} never moved in {length} draws, "
            "so the summary, ESS and R-hat mean nothing. Check the start, and that the density is "
            f"positive and finite around it.{_remedies(own, 'stuck')}"
        )
    yield from (step.advice["acceptance"] for step in steps if "acceptance" in step.advice)
    if stuck:  # which would explain any divergence, R-hat and ESS
        return
    neighbourly = (step.proposal for step in steps if step.proposal.tries_neighbours)
    if rare := immobile(target, draws, {x for each in neighbourly for x in each.block.unknowns}):
        yield _seldom(rare)
    # A lone divergence is a path that overshot and was rejected, as happens on a plain HalfNormal.
    diverging = stats.get("diverging")
    # Paths are tuned in one mode. In a narrower one they diverge, and jumps do the moving.
    jumps = any(each.changes_mode for each in kernel.proposals)
    if (
        diverging is not None
        and not jumps
        and (diverging[:, 1:] & diverging[:, :-1]).mean() > _REPEATED
    ):
        yield (
            f"{diverging.sum()} of {diverging.size} draws had divergences, so the chains may miss "
            'a narrow part of the posterior. `sample_stats["diverging"]` shows where: tighten the '
            f"priors or reparametrise there.{_remedies(steps, 'diverging')}"
        )
    yield from poor_mixing(Screening(draws), chains, length, "swap_rate" in stats)


def _seldom(elements: Sequence[Immobile]) -> str:
    never = [x.label for x in elements if not x.changes]
    rarely = [f"{x.label} ({x.changes} in all)" for x in elements if x.changes]
    findings = [f"The chains are stuck: {_some(never)} never moved, yet other values are possible."]
    findings = findings[: len(never)]
    if rarely:
        findings.append(f"There are too few changes in {_some(rarely)} to estimate probabilities.")
    return (
        f"{' '.join(findings)} A value that is merely rare needs more `draws`. If unknowns can "
        "only change together, sum them out, or give them one proposal that changes them all."
    )


def _remedies(steps: Sequence[_Step], symptom: str) -> str:
    return "".join(dict.fromkeys(f" {x.advice[symptom]}" for x in steps if symptom in x.advice))


def _stuck(target: Target, steps: Sequence[_Step], draws: Mapping[str, Array]) -> dict[str, Array]:
    """Return, by variable, the chains in which it should have moved and did not."""
    names = [u.name for u in target.unknowns.values() if u.value.size and u.name in draws]
    still = {name: _still(draws[name]) for name in names}
    stuck = {}
    for proposal, rate, _ in steps:
        unknowns = [u for u in proposal.block.unknowns if u.value.size]
        idle = np.all([still[u.name].all(axis=1) if u.name in still else rate == 0
                       for u in unknowns], axis=0)  # fmt: skip
        for unknown in unknowns:
            if unknown.value.dtype != FLOAT:
                chains = idle & (not proposal.tries_neighbours)  # or else it may be certain
            elif unknown.name not in still:
                chains = rate == 0
            elif unknown.coordinate.size == unknown.value.size:
                chains = still[unknown.name].any(axis=1)
            else:  # a constraint can fix some elements, such as a correlation matrix's diagonal
                chains = still[unknown.name].all(axis=1) & bool(unknown.coordinate.size)
            if chains.any():
                stuck[unknown.name] = chains
    return stuck


def _still(draws: Array) -> Array:
    """Return, by chain and element, whether all draws are equal."""
    flat = draws.reshape(*draws.shape[:2], -1)
    still = flat[:, 0] == flat[:, -1]
    return still & (flat == flat[:, :1]).all(axis=1) if still.any() else still


def _drifting(
    target: Target, steps: Sequence[_Step], draws: Mapping[str, Array], lp: Array
) -> list[str]:
    """Name the variables that have no proper prior, and that run away or spread without end."""
    flat = {t.name for t in target.terms if t.role is Role.PRIOR and t.total.is_constant}
    found: list[str] = []
    for proposal, _, advice in steps:
        for unknown in proposal.block.unknowns:
            may_be_improper = unknown.name in flat or isinstance(unknown.dist, Flat | CustomDist)
            may_be_improper &= not _is_bounded(unknown.dist.support) and unknown.name not in found
            if not (may_be_improper and unknown.name in draws and unknown.value.size):
                continue
            spread = _spread(values := draws[unknown.name])
            # A badly scaled walk diffuses too, but then the density changes with each move.
            if (
                not (np.abs(values[:, -1]) < HUGE).all()
                or (spread > 0.7 and "acceptance" not in advice)
                or (spread > 0.5 and _is_level(values, lp))
            ):
                found.append(unknown.name)
    return found


def _is_bounded(support: Support) -> bool:
    if isinstance(support, Range):
        return all(end.is_constant and np.isfinite(end.attr).all() for end in support.ends())
    return isinstance(support, Simplex)


def _is_level(draws: Array, lp: Array) -> bool:
    """Whether many moves leave the density as it is."""
    moved = (draws[:, 1:] != draws[:, :-1]).reshape(len(lp), lp.shape[1] - 1, -1).any(axis=2)
    return bool((np.abs(np.diff(lp))[moved] < 1e-6).mean() > 0.15)


def _spread(draws: Array) -> float:
    """Compare the distance covered at a long lag with diffusion's: 1 if free, 0.2 if settled."""
    marks = draws[:, :: max(1, draws.shape[1] // 128)].astype(FLOAT)
    lag = marks.shape[1] // 6
    if lag < 10:
        return 0.0
    with np.errstate(all="ignore"):
        near, far = (np.square(marks[:, k:] - marks[:, :-k]).mean(axis=(0, 1)) for k in (1, lag))
        return float(np.sqrt(np.nan_to_num(far / (lag * near))).max())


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
    """Yield the warnings on R-hat and ESS."""
    least_ess = min(_ENOUGH_ESS, _ESS_PER_CHAIN * chains)
    limits = _chance_rhat(screening, chains, length, least_ess)
    doubtful = screening.doubtful(least_ess, limits if chains > 1 else np.inf, least_ess)
    firsts = {screening.variable(each): each for each in doubtful[:1000][::-1]}
    chosen = dict.fromkeys([*doubtful[:_MOST_EXACT], *list(firsts.values())[-_MOST_EXACT:]])
    figures = {each: screening.exact(each) for each in chosen}
    apart = {each: rhat for each, (rhat, _) in figures.items() if rhat > limits[each]}
    tails = {each: tail_ess(screening.series(each)) for each in chosen if each not in apart}
    least = {each: min(figures[each][1], tail) for each, tail in tails.items()}
    slow = {each: ess for each, ess in least.items() if ess < least_ess}

    def worst(elements: list[int]) -> str:
        by_variable: dict[str, int] = {}
        for each in elements:
            by_variable.setdefault(screening.variable(each), each)
        return _some(
            f"{screening.label(each)} ("
            + (f"{rhat_text(figures[each][0])}, " if chains > 1 else "")
            + (f"tail ESS {tails[each]:.0f}, " if tails.get(each, np.inf) < least_ess else "")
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
