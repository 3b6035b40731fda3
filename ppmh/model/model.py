"""The model: named variables, deterministics and potentials, in the order declared."""

from collections.abc import Callable
from contextvars import Token
from typing import Any, Self, cast

from ppmh.distributions import Distribution
from ppmh.distributions.base import OPEN_MODEL
from ppmh.graph import Node, as_array, as_node, inputs_of, placeholder
from ppmh.graph.elementwise import NAMED
from ppmh.graph.node import Symbol
from ppmh.model.dims import Dimensions, Labels, as_dims, check_label
from ppmh.model.variables import RandomVariable, fitted_to_data


class Model:
    """A joint distribution, declared inside `with Model():`."""

    def __init__(self, name: str = "", coords: Any = None) -> None:
        self.named_vars: dict[str, Node] = {}
        self.variables: dict[Node, RandomVariable] = {}
        self.deterministics: list[Node] = []
        self.potentials: list[Node] = []
        self.data_vars: list[Node] = []
        self.dim_lengths = Dimensions()
        self.coords = self.dim_lengths.labels
        self.named_vars_to_dims: dict[str, Any] = {}
        self.compiled: dict[Any, Any] = {}  # what sampling may reuse until the model changes
        self._tokens: list[Token] = []
        for dim, values in (coords or {}).items():
            self.add_coord(dim, values)

    def add_coord(self, name: str, values: Any = None, *, length: int | None = None) -> None:
        """Declare a dimension by its labels, or by its length alone."""
        labels = None if values is None else Labels.of(name, values)
        self.dim_lengths.declare(name, len(labels or ()) if length is None else length, labels)

    def add_data(self, name: str, value: Any, dims: Any = None) -> Node:
        """Declare data that `set_data` can replace."""
        self._check_name(name)
        array = as_array(value)
        node = placeholder(name, array.shape, array.dtype, resizable=True)
        node.attr.default = array
        self.data_vars.append(self._register(name, node, dims))
        return node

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
        self,
        name: str,
        make: Callable[[], Distribution],
        observed: Any = None,
        dims: Any = None,
        **options: Any,
    ) -> Node:
        """Declare a random variable with the distribution that `make` returns."""
        self._check_name(name)
        try:
            dist = make()
            dist.check_parameters()
            if dims is not None and None not in (lengths := self.dim_lengths(dims)):
                dist = dist.with_shape(lengths)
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
            if set(inputs_of([data])) - set(self.data_vars):
                raise TypeError(f"The data of {name!r} depends on unknowns. Use pm.Potential.")
            shape = fitted_to_data(name, dist, data).shape
        node = self._register(name, placeholder(name, shape, dist.dtype, resizable=True), dims)
        self.variables[node] = RandomVariable(name, node, dist, data, **options)
        return node

    def add_deterministic(self, name: str, node: Any, dims: Any = None) -> Node:
        """Record an expression's value at every draw."""
        self.deterministics.append(self._named(name, node, dims))
        return self.deterministics[-1]

    def add_potential(self, name: str, expression: Any) -> Node:
        """Add the sum of an expression to the log-density."""
        self.potentials.append(self._named(name, expression))
        return self.potentials[-1]

    def _named(self, name: str, expression: Any, dims: Any = None) -> Node:
        self._check_name(name)
        return self._register(name, NAMED(expression, attr=Symbol(name)), dims)

    def _register(self, name: str, node: Node, dims: Any = None) -> Node:
        if dims is not None:
            self.dim_lengths.check(name, as_dims(dims), node.shape)
            self.named_vars_to_dims[name] = as_dims(dims)
            for dim, length in zip(as_dims(dims), node.shape, strict=True):
                if dim is not None and dim not in self.dim_lengths:
                    self.dim_lengths.declare(dim, length)
        self.named_vars[name] = node
        self.compiled.clear()
        return node

    def _check_name(self, name: str) -> None:
        check_label("variable", name)
        if name in self.named_vars:
            raise ValueError(f"The model already has a variable {name!r}. Choose another name.")


def modelcontext(model: Model | None = None) -> Model:
    """Return the given model, or else the open one."""
    model = cast(Model | None, OPEN_MODEL.get()) if model is None else model
    if model is None:
        raise TypeError("No model is open. Call this inside `with model:`, or pass `model=`.")
    return model


def Deterministic(name: str, var: Any, model: Model | None = None, dims: Any = None) -> Node:
    """Name an expression, so that results hold its value at every draw."""
    return modelcontext(model).add_deterministic(name, var, dims)


def Potential(name: str, var: Any, model: Model | None = None) -> Node:
    """Add the sum of an expression to the model's log-density."""
    return modelcontext(model).add_potential(name, var)


def Data(name: str, value: Any, *, dims: Any = None, model: Model | None = None) -> Node:
    """Name a copy of some data, whose values and lengths `set_data` can change."""
    return modelcontext(model).add_data(name, value, dims)
