"""Sample random models: each must match its NumPy evaluation, or give a clear error.

python tests/fuzz/run.py 10000 [seed]
"""

import sys
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import hypothesis
import numpy as np
from hypothesis import strategies as st
from scipy import special

sys.path.insert(0, str(Path(__file__).parents[1]))

from fuzz.random_models import Example, inputs, structures

import ppmh as pm

INPUTS_PER_STRUCTURE = 20
SLOWEST_SECONDS = 20
ROUNDING = 8 * np.finfo(float).eps


def is_clear(error):
    """Whether ppmh itself chose to raise this, and any error that it quotes."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    ours = Path(pm.__file__).parent in Path(frame.filename).parents
    cause = error.__context__
    quotes_another = cause is not None and str(cause) in str(error) and not is_clear(cause)
    expected = isinstance(error, ValueError | TypeError | IndexError)
    return expected and ours and frame.line.startswith("raise") and not quotes_another


def nudged(values, rng):
    """Return the values as another rounding could have left them."""
    return [
        x * (1 + ROUNDING * rng.choice([-1, 1], x.shape)) if x.dtype == float else x for x in values
    ]


def compare(example, result):
    """Check the last draw of a chain. Stored values are rounded, which can matter to `lp`."""
    assert np.isfinite(result.sample_stats["lp"].values).all(), "lp is not finite"
    draw = {name: x.values[-1, -1] for name, x in result.posterior.data_vars.items()}
    values, lp = example.values(draw), result.sample_stats["lp"].values[-1, -1]
    for name, wanted in example.records(values).items():
        if name in draw or np.size(wanted):
            rng = np.random.default_rng(0)
            near = [example.records(nudged(values, rng))[name] for _ in range(4)]
            reach = np.ptp(np.array([wanted, *near], float), axis=0)
            close = abs(draw[name] - 1.0 * wanted) <= 1e-9 * abs(1.0 * wanted) + 4 * reach + 1e-300
            assert np.all(close | ~np.isfinite(reach)), f"recorded {draw[name]}, not {wanted}"
    terms = example.terms(values)
    if abs(lp - terms.sum()) <= 1e-9 * (1 + abs(terms).sum()) < np.inf:
        return "matched"
    rng = np.random.default_rng(0)
    near = [example.terms(nudged(values, rng), 1 + ROUNDING * n / 8) for n in range(8)]
    reach = np.ptp([terms, *near], axis=0).sum()
    for x in values:  # a count's density is a difference of terms as large as its log-factorial
        reach += 0 if x.dtype == float else ROUNDING * special.gammaln(abs(1.0 * x) + 1).sum()
    assert not abs(lp - terms.sum()) > 4 * reach, f"lp is {lp}, not {terms.sum()}"
    return "matched to rounding" if np.isfinite(reach) else "NumPy overflowed"


@contextmanager
def noting_clear_errors(results):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # ppmh's own advice
            warnings.simplefilter("error", RuntimeWarning)
            yield
    except Exception as error:
        if not is_clear(error):
            raise
        results.append("clear error")


def outcomes(structure, given):
    """Return how each run of one model ended. One that cannot run at all counts once."""
    example, results, runs, samples = Example(structure, given), [], [], []
    with pm.Model():
        with noting_clear_errors(results):
            runs = example.declare()
        for options in runs:
            with noting_clear_errors(results):
                samples.append(pm.sample(4, tune=16, cores=1, progressbar=False, **options))
            if not samples:
                break  # the fault is the model's, whatever the start
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return results + [compare(example, each) for each in samples]


def fuzz(count, seed, check=outcomes, each=INPUTS_PER_STRUCTURE):
    """Make at least `count` runs, and return how many had each outcome."""
    tally, seen = Counter(), set()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=3 * count // (2 * each),
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(structures(), st.lists(inputs(), min_size=each, max_size=each, unique=True))
    def run(structure, several):
        # Hypothesis repeats a structure with small changes, which would crowd out others.
        families = tuple(variable.family for variable in structure.variables)
        if tally.total() < count and families not in seen:
            seen.add(families)
            tally.update(result for given in several for result in check(structure, given))

    run()
    return tally


def reported(structure, given):
    """Print a failure with the call that repeats it, and go on."""
    began = time.process_time()
    try:
        results = outcomes(structure, given)
        assert time.process_time() - began < SLOWEST_SECONDS, "too slow"
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        print(f"{error!r:.200} at {place.filename}:{place.lineno}")
        print(f"  outcomes({structure}, {given})")
        return ["FAILED"]
    return results


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], 0][:2])
    tally = fuzz(count, seed, reported)
    print(dict(tally), f"in {time.process_time():.0f} s")
    sys.exit("FAILED" in tally or tally.total() < count)
