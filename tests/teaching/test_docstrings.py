"""Every example in a docstring gives the output that it shows."""

import doctest
import importlib
from pathlib import Path

import numpy as np
import pytest

import ppmh as pm

ROOT = Path(pm.__file__).parent
MODULES = [
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_of_a_module(name, tmp_path, monkeypatch):
    if name.startswith("ppmh.pymc"):
        pytest.importorskip("pymc")
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(name)
    failed, attempted = doctest.testmod(module, extraglobs={"pm": pm, "np": np}, verbose=False)
    assert attempted and not failed
