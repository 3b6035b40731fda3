"""Every example script, and the Python blocks of the README and of each docs page, in order."""

import re
import runpy
import sys
import textwrap
import types
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OPTIONAL = re.compile(r"^\s*(?:import|from) (pymc|dask|distributed)\b", re.MULTILINE)

EXAMPLES = sorted(ROOT.glob("examples/*.py"))
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks_of(page):
    """Return each block's code, padded so that a traceback gives the page's line numbers."""
    text = page.read_text(encoding="utf-8")
    return [
        "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        for block in BLOCK.finditer(text)
    ]


def skip_unless_installed(code):
    for package in OPTIONAL.findall(code):
        pytest.importorskip(package)


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.name)
def test_example_prints_a_summary_and_saves_its_figure(script, capsys, monkeypatch):
    skip_unless_installed(script.read_text(encoding="utf-8"))
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert re.search(r"\d", capsys.readouterr().out)
    assert plt.imread(f"{script.stem}.png").std() > 0


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, monkeypatch):
    main = types.ModuleType("__main__")  # as in a script, so that its functions can be pickled
    monkeypatch.setitem(sys.modules, "__main__", main)
    for code in blocks_of(page):
        skip_unless_installed(code)
        exec(compile(code, page, "exec"), vars(main))
