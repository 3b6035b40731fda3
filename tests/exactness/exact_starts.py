"""Start many chains at exact draws. An exact kernel leaves them exact, however well it mixes.

The kernel is the compiled one, with the settings that a real warm-up gave it.
"""

import numpy as np
from monte_carlo import STANDARD_ERRORS
from scipy import special, stats

import ppmh as pm
from ppmh.compiler import Function
from ppmh.engine.chains import Chains
from ppmh.engine.plan import ADVANCE, plan_for
from ppmh.engine.warm_up import warm_up
from ppmh.graph import as_node, substitute

TUNING_CHAINS, STEPS, MOST_PAIRED_COLUMNS = 8, 6, 8


def adapted_settings(plan, tune):
    with Chains(plan, TUNING_CHAINS, 1, np.random.SeedSequence(1)) as run:
        run.start(None)
        warm_up(run, tune)
        settings = {node: run[node] for node in plan.settings.firsts}
    del settings[plan.common_key]
    return settings | {plan.kernel.tuning: False, plan.recording: True}


def place(run, starts):
    """Start the chains at these values, under the fitted re-centring."""
    target, start = run.plan.target, run.plan.start
    for unknown, node in start.given.items():
        run[node], run[start.is_given[unknown]] = starts[unknown.name], True
    fitted = {node: run[node] for node in target.settings}
    for node, first in target.settings.items():
        run[node] = first
    run.start(None)
    for node, value in fitted.items():
        run[node] = value
    for unknown in target.parents_first(target.unknowns.values()) if target.recentrings else ():
        own, coordinate = target.inverse(unknown)
        (coordinate,) = substitute([coordinate], {x: as_node(y) for x, y in fitted.items()})
        rows = [starts[unknown.name], *(run[x] for x in target.coordinates)]
        (run[unknown.coordinate],) = Function([own, *target.coordinates], [coordinate])(*rows)
    run.refresh()


def moved(plan, settings, starts):
    """Return where the chains are after a few steps from these values of the unknowns."""
    count = len(next(iter(starts.values())))
    with Chains(plan, count, 1, np.random.SeedSequence(2)) as run:
        for node, value in settings.items():
            run[node] = (
                value[np.arange(count) % len(value)] if node in plan.settings.per_chain else value
            )
        place(run, starts)
        records = {node: run.empty(node, STEPS) for node in plan.outputs.values()}
        sweeps, run[plan.sweeps] = run[plan.sweeps], 0
        run.machine.run(ADVANCE, range(1), [records.get(node) for node in plan.records])
        for name, values in starts.items():
            np.testing.assert_allclose(records[plan.outputs[name]][:, 0], values, 1e-6, 1e-6)
        run[plan.sweeps] = sweeps
        run.advance(range(STEPS), records)
    return {name: records[plan.outputs[name]][:, -1] for name in starts}


def columns(draws):
    return np.hstack([values.reshape(len(values), -1) for values in draws.values()])


def features(points, reference):
    """Return normal scores, their squares, products and tails: all have light tails."""
    pairs = zip(np.sort(reference, axis=0).T, points.T, strict=True)
    ranks = [np.searchsorted(known, x) + np.searchsorted(known, x, "right") for known, x in pairs]
    z = special.ndtri((np.transpose(ranks) + 1) / (2 * len(reference) + 2))
    i, j = np.triu_indices(min(z.shape[1], MOST_PAIRED_COLUMNS), 1)
    products = [z[:, i] * z[:, j], z[:, i] * z[:, j] ** 2, z[:, i] ** 2 * z[:, j]]
    totals = [np.sum(z**2, axis=1), z.sum(axis=1) ** 2]
    return np.column_stack([z, z**2, z < -1.5, z > 1.5, *products, *totals])


def assert_same_law(before, after, reference):
    """Every feature's mean change is zero. Each chain gives one independent change."""
    changes = features(after, reference) - features(before, reference)
    changes = changes[:, changes.any(axis=0)]
    z = np.abs(changes.mean(axis=0)) / changes.std(axis=0) * np.sqrt(len(changes))
    # All features together get the false-alarm rate of one ordinary check.
    limit = -special.ndtri(special.ndtr(-STANDARD_ERRORS) / len(z))
    assert z.max() < limit, f"the law changed: feature {z.argmax()} by {z.max():.1f} errors"
    assert (before != after).mean(axis=0).min() > 0.1, "too few chains moved to show anything"


def assert_own_noise(start, after):
    """Chains that leave one continuous point must all part, and in unrelated directions."""
    left = after[(np.abs(after - start) > 1e-9).all(axis=1)]
    assert len(np.unique(left, axis=0)) == len(left), "two chains share their noise"
    ranks = stats.rankdata(after[:, 0])
    for gap in (1, 2, 4, 8, 16):
        z = np.corrcoef(ranks[gap:], ranks[:-gap])[0, 1] * np.sqrt(len(ranks))
        assert abs(z) < STANDARD_ERRORS, f"chains {gap} apart share their noise"


def check_exact_starts(build):
    with pm.Model() as model:
        case = build()
    plan = plan_for(model, case.step, TUNING_CHAINS)
    plan = plan.with_jumps(case.modes) if case.modes else plan
    settings = adapted_settings(plan, case.tune)
    assert case.adapted(plan, settings), "warm-up left the settings trivial"
    rng = np.random.default_rng(3)
    starts, reference = (case.exact(rng, case.chains) for _ in range(2))
    assert_same_law(columns(starts), columns(moved(plan, settings, starts)), columns(reference))

    alike = {name: np.repeat(values[:1], 200, axis=0) for name, values in starts.items()}
    ends = moved(plan, settings, alike)
    reals = [name for name, values in starts.items() if values.dtype == float]
    if reals:
        assert_own_noise(*(columns({x: each[x] for x in reals}) for each in (alike, ends)))
