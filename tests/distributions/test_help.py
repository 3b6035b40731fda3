"""Every family shows its real parameters, and describes them, its density and its support."""

import inspect
import pydoc
import re

import pytest

import ppmh as pm
from ppmh import distributions as d

FAMILIES = [x for x in map(vars(d).get, d.__all__) if inspect.isclass(x)]
FAMILIES.remove(d.Distribution)
OPTIONS = {"name", "shape", "size", "observed", "dims", "initval", "transform", "default_transform"}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_describes_itself(family):
    own = list(inspect.signature(family.configure).parameters.values())[1:]
    named, unnamed = (inspect.signature(x).parameters for x in (family, family.dist))
    assert [(p.name, p.kind, p.default) for p in unnamed.values()][:-2] == [
        (p.name, p.kind, p.default) for p in own
    ]
    assert list(named)[: len(own) + 1] == ["name", *(p.name for p in own)]
    for text in family.__doc__, family.dist.__doc__:
        described = re.findall(r"^ +(\w+): ", text.partition("Args:")[2], re.MULTILINE)
        assert set(described) == set(named) - OPTIONS
        assert re.search(r"Density: \S", text) and re.search(r"Support: \S", text)


def test_help_shows_the_parameters():
    assert "Normal(name, mu=0.0, sigma=None, tau=None, *, shape=" in plain_help(pm.Normal)
    assert "dist(mu=0.0, sigma=None, tau=None, *, shape=" in plain_help(pm.Normal.dist)


def plain_help(thing):
    return re.sub(r"(?<=\()\s*\n[ |]*|\n[ |]*(?= )", "", pydoc.plain(pydoc.render_doc(thing)))


def test_a_users_family_shows_its_own():
    class Shifted(pm.Exponential):
        def configure(self, shift, *, rate=2):
            super().configure(rate)

    assert str(inspect.signature(Shifted.dist)) == "(shift, *, rate=2, shape=None, size=None)"
    assert str(inspect.signature(Shifted)).startswith("(name, shift, *, rate=2, shape=None")
    assert type(Shifted.dist(1)) is Shifted
