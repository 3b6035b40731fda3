"""Runs a function that was written for numbers on expressions, so that it can be compiled."""

import math
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

from ppmh import math as m
from ppmh.distributions import Distribution
from ppmh.graph import FLOAT, Node, Noise, Shape, as_node
from ppmh.graph.node import DECIDER

_MOST_PATHS = 16


def _either(for_numbers: Callable[[Any], Any], for_nodes: Callable[[Node], Node]) -> Any:
    return lambda x: for_nodes(x) if isinstance(x, Node) else for_numbers(x)


_MATH = {
    name: _either(getattr(math, name), getattr(m, name))
    for name in ("log", "log1p", "exp", "expm1", "sqrt", "sin", "cos", "tanh")
}
_STAND_INS = {id(getattr(math, name)): function for name, function in _MATH.items()}
_STAND_INS[id(math)] = SimpleNamespace(**vars(math) | _MATH)
_FLOAT = _either(float, lambda x: m.cast(x, FLOAT))


def _with_graph_math(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a copy of a function in which `math` and `float` also take expressions."""
    if not isinstance(function, FunctionType):
        return function
    names = {name: _STAND_INS.get(id(x), x) for name, x in function.__globals__.items()}
    cells = tuple(
        CellType(_STAND_INS[id(cell.cell_contents)])
        if id(cell.cell_contents) in _STAND_INS
        else cell
        for cell in function.__closure__ or ()
    )
    code, defaults = function.__code__, function.__defaults__
    copied = FunctionType(code, {"float": _FLOAT} | names, None, defaults, cells)
    copied.__kwdefaults__ = function.__kwdefaults__
    return copied


class _Path:
    """Answers each `if` from a script, and then with True, noting the ways not taken."""

    def __init__(self, script: tuple[bool, ...], untried: list[tuple[bool, ...]]) -> None:
        self.script, self.untried = script, untried
        self.answers: dict[Node, bool] = {}

    def __call__(self, question: Node) -> bool:
        if question not in self.answers:
            number = len(self.answers)
            if question.size != 1 or number >= _MOST_PATHS:
                raise TypeError("This decision needs numbers.")
            if number >= len(self.script):
                self.untried.append((*self.answers.values(), False))
            self.answers[question] = number >= len(self.script) or self.script[number]
        return self.answers[question]

    @property
    def condition(self) -> Node:
        holds = as_node(True)
        for question, answer in self.answers.items():
            holds &= m.reshape((question != 0) if answer else (question == 0), ())
        return holds


def trace(function: Callable[..., Any], arguments: Sequence[Node]) -> list[tuple[Node, Any]]:
    """Return each path through a function as (condition, result), or none if it needs numbers."""
    paths: list[tuple[Node, Any]] = []
    untried: list[tuple[bool, ...]] = [()]
    while untried and len(paths) < _MOST_PATHS:
        path = _Path(untried.pop(), untried)
        token = DECIDER.set(path)
        try:
            result = _with_graph_math(function)(*arguments)
        except Exception:  # a real fault shows again when the function gets numbers
            return []
        finally:
            DECIDER.reset(token)
        paths.append((path.condition, result))
    return [] if untried else paths


class Branches(Distribution):
    """The one of several distributions, all of one shape, whose condition holds."""

    def configure(self, conditions: list[Node], dists: list[Distribution]) -> None:
        self.when, self.dists, self.dtype = conditions, dists, dists[0].dtype

    @property
    def parameter_shape(self) -> Shape:
        return self.dists[0].shape

    def _chosen(self, options: list[Node]) -> Node:
        chosen = options[-1]
        for condition, option in zip(self.when, options[:-1], strict=False):
            chosen = m.where(condition, option, chosen)
        return chosen

    def logp(self, value: Any) -> Node:
        return self._chosen([m.sum(dist.logp(value)) for dist in self.dists])

    def sample(self, noise: Noise) -> Node:
        return self._chosen([dist.sample(noise) for dist in self.dists])
