"""The model: named variables, deterministics and potentials, in the order declared."""

from collections.abc import Callable
from contextvars import Token
from typing import Any, Self, cast

from ppmh.distributions import Distribution
from ppmh.distributions.base import OPEN_MODEL
from ppmh.graph import Node, as_node, inputs_of, placeholder
from ppmh.graph.elementwise import NAMED
from ppmh.graph.node import Symbol
from ppmh.model.variables import RandomVariable, fitted_to_data

_RESERVED = ("chain", "draw")


class Model:
    """A joint distribution, declared inside `with Model():`."""

    def __init__(self) -> None:
        self.named_vars: dict[str, Node] = {}
        self.variables: dict[Node, RandomVariable] = {}
        self.deterministics: list[Node] = []
        self.potentials: list[Node] = []
        self.coords: dict[str, Any] = {}
        self.named_vars_to_dims: dict[str, tuple[str, ...]] = {}
        self.compiled: dict[Any, Any] = {}  # what sampling may reuse until the model changes
        self._tokens: list[Token] = []

    def __enter__(self) -> Self:
        self._tokens.append(OPEN_MODEL.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        OPEN_MODEL.reset(self._tokens.pop())

    def __getitem__(self, name: str) -> Node:
        if name not in self.named_vars:
            raise KeyError(f"The model has no variable {name!r}, only {list(self.named_vars)}.")
        return self.named_vars[name]

    @property
    def free_RVs(self) -> list[Node]:
        """The unknowns."""
        return [node for node, variable in self.variables.items() if variable.observed is None]

    @property
    def observed_RVs(self) -> list[Node]:
        """The variables that have data."""
        return [node for node, variable in self.variables.items() if variable.observed is not None]

    def add_variable(
        self, name: str, make: Callable[[], Distribution], observed: Any = None, **options: Any
    ) -> Node:
        """Declare a random variable with the distribution that `make` returns."""
        self._check_name(name)
        try:
            dist = make()
            dist.check_parameters()
            data = None if observed is None else as_node(observed)
        except (ValueError, TypeError) as error:
            raise type(error)(f"Cannot declare {name!r}. {error}") from None
        shape = dist.shape
        if data is not None:
            if dist.declared_shape not in (None, data.shape):
                raise ValueError(
                    f"{name!r} is declared with shape {dist.declared_shape}, but its data has "
                    f"shape {data.shape}. Leave out `shape`, or reshape the data."
                )
            if inputs_of([data]):
                raise TypeError(f"The data of {name!r} depends on unknowns. Use pm.Potential.")
            shape = fitted_to_data(name, dist, data).shape
        node = self._register(name, placeholder(name, shape, dist.dtype, resizable=True))
        self.variables[node] = RandomVariable(name, node, dist, data, **options)
        return node

    def add_deterministic(self, name: str, expression: Any) -> Node:
        """Record an expression's value at every draw."""
        self.deterministics.append(self._named(name, expression))
        return self.deterministics[-1]

    def add_potential(self, name: str, expression: Any) -> Node:
        """Add the sum of an expression to the log-density."""
        self.potentials.append(self._named(name, expression))
        return self.potentials[-1]

    def _named(self, name: str, expression: Any) -> Node:
        self._check_name(name)
        return self._register(name, NAMED(expression, attr=Symbol(name)))

    def _register(self, name: str, node: Node) -> Node:
        self.named_vars[name] = node
        self.compiled.clear()
        return node

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A name must be a string, not {name!r}.")
        if name in self.named_vars:
            raise ValueError(f"The model already has a variable {name!r}. Choose another name.")
        if not name or name in _RESERVED or "/" in name:
            raise ValueError(
                f"{name!r} cannot name a variable: results need a name that is not empty, "
                "'chain' or 'draw', and has no '/'."
            )


def modelcontext(model: Model | None = None) -> Model:
    """Return the given model, or else the open one."""
    model = cast(Model | None, OPEN_MODEL.get()) if model is None else model
    if model is None:
        raise TypeError("No model is open. Call this inside `with model:`, or pass `model=`.")
    return model


def Deterministic(name: str, var: Any, model: Model | None = None) -> Node:
    """Name an expression, so that results hold its value at every draw."""
    return modelcontext(model).add_deterministic(name, var)


def Potential(name: str, var: Any, model: Model | None = None) -> Node:
    """Add the sum of an expression to the model's log-density."""
    return modelcontext(model).add_potential(name, var)
