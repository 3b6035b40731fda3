"""A variable's name stays text: it never reaches the compiler."""

import numpy as np
from fuzz.random_models import NAMES

import ppmh as pm
from ppmh.compiler import module, program


def test_names_change_neither_the_code_nor_the_draws(monkeypatch):
    texts, parse = [], module.llvm.parse_assembly
    monkeypatch.setattr(
        module.llvm, "parse_assembly", lambda text, *rest: texts.append(text) or parse(text, *rest)
    )

    def draws(names):
        monkeypatch.setattr(program, "_compiled", type(program._compiled)())
        with pm.Model():
            x = pm.Normal(names[0], 0, pm.HalfNormal(names[1]))
            for power, name in enumerate(names[2:]):
                pm.Deterministic(name, x + power)
            posterior = pm.sample(random_seed=1).posterior
        return [posterior[name].values for name in names]

    np.testing.assert_array_equal(draws(NAMES[::-1]), draws([f"v{i}" for i in range(len(NAMES))]))
    assert texts and texts[: len(texts) // 2] == texts[len(texts) // 2 :]
