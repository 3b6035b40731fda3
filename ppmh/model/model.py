"""The model that users open, and declare their variables in."""

from __future__ import annotations

import copy
import functools
import traceback
from collections.abc import Callable, Mapping
from contextvars import Token
from typing import Any, Self, cast

from ppmh import advice
from ppmh._errors import warn
from ppmh.distributions import Distribution
from ppmh.distributions.base import OPEN_MODEL
from ppmh.graph import Node, as_node, toposort
from ppmh.graph.data import ON_LABELS
from ppmh.graph.elementwise import NAMED, Elementwise
from ppmh.graph.folds import FOLDS
from ppmh.graph.lengths import FROZEN
from ppmh.graph.node import Symbol, changeable
from ppmh.graph.views import BROADCAST
from ppmh.model import data_changes as changes
from ppmh.model import display, inspection
from ppmh.model.base import BaseModel
from ppmh.model.declaration import declare
from ppmh.model.dims import Dims, Labels, as_dims
from ppmh.model.imputation import ImputationWarning
from ppmh.model.labels import aligned, matched_arguments

_OPEN: Any = object()


class Model(BaseModel):
    """A joint distribution, declared inside `with Model():`.

    Args:
        name: A prefix for its variables' names, as in `name::x`. A named model that is made
            inside another one adds its variables to that.
        coords: The labels of each dimension.
        model: The model to add to, or None for none, in place of that rule.

    Examples:
        >>> with pm.Model() as model:
        ...     rate = pm.Gamma("rate", 2, 1)
        ...     count = pm.Poisson("count", rate, observed=[7, 3])
        ...     result = pm.sample(random_seed=1)
        >>> round(float(result.posterior["rate"].mean()))
        4
    """

    def __init__(
        self,
        name: str = "",
        coords: Mapping[str, Any] | None = None,
        check_bounds: bool = True,
        *,
        model: Model | None = _OPEN,
        **options: Any,
    ) -> None:
        advice.reject_options("Model", options)
        if not isinstance(name, str):
            raise TypeError(f"A model's name must be a string. Give {name!r:.40} as `coords=`.")
        if not check_bounds:
            warn("ppmh always checks bounds. Leave out `check_bounds`.", UserWarning)
        super().__init__()
        if model is _OPEN:
            model = cast(Model | None, OPEN_MODEL.get()) if name else None
        if model is not None:
            vars(self).update(vars(model))
            name = model.name_for(name) if name else model.name
        self.name, self.parent = name, model
        self._tokens: list[list[Token]] = []
        self.add_coords(coords or {})

    def __enter__(self) -> Self:
        note = functools.partial(self.misordered.note, self.coords)
        tokens: list[Token] = [OPEN_MODEL.set(self), FROZEN.set(self.just_frozen)]
        self._tokens.append([*tokens, FOLDS.set(self.folded_constants), ON_LABELS.set(note)])
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None and self.parent is None and len(self._tokens) == 1:
            _explain_polars(error)
        for token in self._tokens.pop():
            token.var.reset(token)
        if self.parent is None and not self._tokens:
            self.just_frozen.clear()

    def __getstate__(self) -> dict[str, Any]:
        # Nodes are copied inputs first, or a sum of 10,000 terms would overflow the stack.
        declared = [x for each in self.declared.values() for x in (*each.expressions(), each.node)]
        nodes = toposort([*declared, *self.named_vars.values()])
        return {"_nodes": nodes} | vars(self) | {"compiled": {}, "_tokens": []}

    def __copy__(self) -> Self:
        """As in PyMC, a copy shares nothing: neither can change the other's posterior."""
        return copy.deepcopy(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        del vars(self)["_nodes"]

    def __getattr__(self, name: str) -> Node:
        if "name" in vars(self) and name in self:
            return self[name]
        raise advice.missing("Model", name)

    # Dimensions and data

    def add_coord(self, name: str, values: Any = None, *, length: int | None = None) -> None:
        """Declare a dimension by its labels, or by its length alone."""
        self._check_dimension(name)
        self.dim_lengths.add(name, None if values is None else Labels.of(name, values), length)

    def add_coords(
        self, coords: Mapping[str, Any], *, lengths: Mapping[str, int] | None = None
    ) -> None:
        """Declare several dimensions."""
        for name, values in coords.items():
            self.add_coord(name, values, length=(lengths or {}).get(name))

    def set_dim(self, name: str, new_length: int, coord_values: Any = None) -> None:
        """Change a dimension's length, and with it every variable along that dimension."""
        coords = {} if coord_values is None else {name: coord_values}
        changes.change(self, {}, coords, {name: new_length})

    def add_data(self, name: str, value: Any, dims: Any = None) -> Node:
        """Declare data that `set_data` can replace."""
        name = self._new_name(name)
        if dims is not None:
            value = aligned(repr(name), value, as_dims(dims), self.coords)
        node = self._register(changeable(name, changes.data_array(name, value)), dims)
        self.data_vars.append(node)
        return node

    def set_data(self, name: str, values: Any, coords: Mapping[str, Any] | None = None) -> None:
        """Replace the value of one `Data`."""
        changes.change(self, {name: values}, coords or {}, {})

    # Variables

    def matched(
        self, family: type, name: str, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Any, dict[str, Any]]:
        """Return a family's arguments, with labelled ones in the order of their `dims`."""
        return matched_arguments(family, name, args, kwargs, self.coords)

    def add_variable(
        self,
        name: str,
        make: Callable[[], Distribution],
        observed: Any = None,
        dims: Any = None,
        **options: Any,
    ) -> Node:
        """Declare a random variable with the distribution that `make` returns."""
        name, dims = self._new_name(name), None if dims is None else as_dims(dims)
        variable = declare(name, make, observed, dims, self.dim_lengths, **options)
        if self.misordered and observed is not None and dims is None:
            self.misordered.check(name, self._dims_under(variable.expressions()))
        parts = self._parts(variable)
        node = self._register(variable.node, dims)
        self.declared[node] = variable
        self._add_parts(variable, parts)
        for part in parts or [variable]:
            self.variables[part.node] = part
        if variable.gaps is not None:
            message = (
                f"{name!r} lacks {variable.gaps.sum()} of {variable.gaps.size} observations. "
                f"They will be imputed, as {parts[0].name!r}."
            )
            warn(message, ImputationWarning)
        return node

    def _dims_under(self, expressions: list[Node]) -> Dims:
        """Return the dimensions of the variables that go into these, element by element."""
        order, reached = toposort(expressions), set(expressions)
        for node in reversed(order):
            keeps_axes = isinstance(node.op, Elementwise) or node.op in (NAMED, BROADCAST)
            if keeps_axes and node in reached:
                reached.update(node.inputs)
        named = (self.named_vars_to_dims.get(str(x.name), ()) for x in order if x in reached)
        return tuple(dim for dims in named for dim in dims)

    def add_deterministic(
        self, name: str, node: Any, dims: Any = None, automatic: bool = False
    ) -> Node:
        """Record an expression at every draw; an `automatic` one only if it stays small."""
        self.deterministics.append(self._named(name, node, dims))
        if automatic:
            self.automatic.add(self.name_for(name))
        return self.deterministics[-1]

    def add_potential(self, name: str, node: Any, dims: Any = None) -> Node:
        """Add the sum of an expression to the log-density."""
        self.potentials.append(self._named(name, node, dims))
        return self.potentials[-1]

    def _named(self, name: str, expression: Any, dims: Any) -> Node:
        name = self._new_name(name)
        if dims is not None:
            expression = aligned(repr(name), expression, as_dims(dims), self.coords)
        try:
            node = as_node(expression)
        except TypeError as error:
            raise TypeError(f"Cannot declare {name!r}. {error}") from None
        return self._register(NAMED(node, attr=Symbol(name)), dims)

    def _register(self, node: Node, dims: Any) -> Node:
        name = str(node.name)
        names = (None,) * node.ndim if dims is None else as_dims(dims)
        self.dim_lengths.check(name, names, node.shape)
        if node.attr.default is None:
            self.misordered.check(name, names)
        axes = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(names)]
        for dim in axes:
            self._check_dimension(dim, also_taken=name)
        self.dim_lengths.adopt(node, names, axes)
        if dims is not None:
            self.named_vars_to_dims[name] = names
        self.named_vars[name] = node
        self.frozen_lengths += self.just_frozen
        self.just_frozen.clear()
        return node

    # Looking at a model

    initial_point = inspection.initial_point
    compile_logp = inspection.compile_logp
    compile_dlogp = inspection.compile_dlogp
    point_logps = inspection.point_logps
    debug = inspection.debug
    __repr__ = str_repr = display.as_text
    _repr_html_ = display.as_html
    _repr_latex_ = display.as_latex
    to_graphviz = display.as_graphviz


def _explain_polars(error: BaseException) -> None:
    """Polars never defers to its right operand, and hides that operand's own error."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        in_polars = frame.f_globals.get("__name__", "").startswith("polars.")
        if in_polars and any(isinstance(value, Node) for value in frame.f_locals.values()):
            error.add_note(
                "Polars cannot take an expression on its right. Write series.to_numpy() * x, or "
                "put the expression first, as in x * series."
            )
            return


def modelcontext(model: Model | None = None) -> Model:
    """Return the given model, or else the open one."""
    model = cast(Model | None, OPEN_MODEL.get()) if model is None else model
    if model is None:
        raise TypeError("No model is open. Call this inside `with model:`, or pass `model=`.")
    if not isinstance(model, Model):
        raise TypeError(
            f"`model` is {model!r:.60}. Give a ppmh.Model. Of a PyMC model, ppmh draws only the "
            "posterior: use PyMC's own functions for the rest."
        )
    return model
