"""Users' expressions and variables as they stand with the present data."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from ppmh import math as m
from ppmh.distributions import CustomDist, Distribution
from ppmh.graph import Array, Node, as_node, inputs_of, toposort
from ppmh.graph.indexing import GATHER, written_name
from ppmh.graph.lengths import can_change
from ppmh.graph.node import INPUT, trusted_constant
from ppmh.graph.traverse import substitute_into
from ppmh.model.imputation import distribution_of, joined, selection
from ppmh.model.index_guards import index_conditions
from ppmh.model.variables import (
    RandomVariable,
    check_observations,
    fitted_to_data,
    map_bounds,
    variable_of,
)


class Resolver:
    """Replaces `Data` by constants and variables by the values bound to them.

    Variables are resolved and bound in the order declared. Shapes are inferred afresh.
    """

    def __init__(self) -> None:
        self.memo: dict[Node, Node] = {}
        self.data: list[Node] = []  # the changeable inputs met so far
        self.observed: dict[str, Array] = {}

    def __call__(self, node: Node) -> Node:
        if can_change(node):
            for source in toposort([node], self.memo):
                is_new_input = source.op is INPUT and source not in self.memo
                if is_new_input and source.attr.default is not None:
                    self.memo[source] = trusted_constant(source.attr.default)
                    self.data.append(source)
        return substitute_into([node], self.memo)[0]

    def named(self, node: Node) -> Node:
        """Resolve a deterministic or a potential; an error says which."""
        try:
            return self(node)
        except (ValueError, IndexError) as error:
            raise _misfit(repr(node), error) from None

    def bind(self, variable: RandomVariable, value: Node) -> None:
        """Let a value stand for a variable. The last part of one with gaps completes it."""
        self.memo[variable.node] = value
        if (whole := variable.whole) is not None and variable.node is whole.parts[-1].node:
            self.memo[whole.node] = joined(whole, [self.memo[part.node] for part in whole.parts])

    def unconditioned(self, variable: RandomVariable) -> RandomVariable:
        """Return a variable in its present shape, which its observations need not have."""
        try:
            dist = self._sized(variable, variable.dist.map(self))
        except (ValueError, IndexError) as error:
            raise _misfit(variable.name, error) from None
        if dist.has_user_code:
            self._serve_functions(variable.name, dist)
        if variable.sizing is not None:
            try:
                dist.check_parameters()
            except ValueError as error:
                raise ValueError(f"{variable.name!r} cannot use its data. {error}") from None
        if not variable.has_own_transform:
            return dataclasses.replace(variable, dist=dist)
        return dataclasses.replace(
            variable,
            dist=dist,
            transform=map_bounds(variable.transform, self),
            default_transform=map_bounds(variable.default_transform, self),
        )

    def conditioned(self, variable: RandomVariable) -> RandomVariable:
        """Return a variable or a part of one, checked against its observations, and bind those.

        The result's `observed` is what its distribution scores.
        """
        whole = variable.whole or variable
        resolved = self.unconditioned(whole)
        if whole.observed is None:
            return resolved
        data, dist = self(whole.observed), resolved.dist
        if dist.shape != data.shape:
            fitted_to_data(whole.name, dist, data.shape)
            raise ValueError(
                f"The data of {whole.name!r} has shape {data.shape}, but the model now gives it "
                f"shape {dist.shape}. Change both with pm.set_data."
            )
        data = dist.onto_limits(data)
        check_observations(whole.name, dist, data, whole.gaps)
        if variable is whole:
            self.observed[variable.name] = data.attr
            self.bind(variable, m.cast(data, dist.dtype))
            return dataclasses.replace(resolved, observed=data)
        part = dataclasses.replace(variable, dist=distribution_of(variable, dist))
        if variable.observed is not None:
            seen = as_node(data.attr[selection(variable)])
            self.observed[variable.name] = seen.attr
            self.bind(variable, m.cast(seen, dist.dtype))
            part.observed = self.memo[whole.node] if part.dist is dist else seen
        return part

    def _serve_functions(self, name: str, dist: Distribution) -> None:
        """Let a CustomDist's functions use `Data` that is not among its parameters."""

        def resolve(node: Node) -> Node:
            for source in filter(variable_of, inputs_of([node])):
                raise ValueError(
                    f"A function of {name!r} uses the variable {source!r}. Pass it as a "
                    f"parameter: pm.CustomDist({name!r}, {source!r}, ...)."
                )
            return self(node)

        if isinstance(dist, CustomDist):
            dist.resolve = resolve
        for part in dist.components():  # `map` made these copies
            self._serve_functions(name, part)

    def _sized(self, variable: RandomVariable, dist: Distribution) -> Distribution:
        if (sizing := variable.sizing) is None:
            return dist
        self._resize_components(dist)
        lengths = [None if source is None else int(self(source)) for source in sizing.lengths()]
        data = None if variable.observed is None else self(variable.observed)
        return dist.with_shape(sizing.shape(lengths, dist, data))

    def _resize_components(self, dist: Distribution) -> None:
        for part in dist.components():  # `map` made these copies
            self._resize_components(part)
            if part.declared_shape is not None and can_change(part.written_shape):
                shape = [int(self(as_node(length))) for length in part.written_shape]
                vars(part).update(vars(part.with_shape(shape)))

    def check_dims(
        self, nodes: Mapping[str, Node], dims: Mapping[str, Any], coords: Mapping[str, Any]
    ) -> None:
        """Raise unless these named nodes can be labelled together."""
        lengths = {dim: (len(x), "its labels") for dim, x in coords.items() if x is not None}
        for name, node in nodes.items():
            for dim, length in zip(dims.get(name, ()), self(node).shape, strict=False):
                first, source = lengths.setdefault(dim, (length, repr(name)))
                if dim is not None and first != length:
                    reason = f"Along {dim!r} it has length {length}, against {first} for {source}."
                    raise _misfit(name, ValueError(reason))

    def index_checks(
        self, nodes: Iterable[Node], resolved: Iterable[Node] = ()
    ) -> list[tuple[str, Node]]:
        """Return, for each index in these expressions that is unknown, where it is in range."""
        conditions = list(index_conditions([*map(self, nodes), *resolved]))
        written = {new: old for old, new in self.memo.items() if old.op is GATHER}
        return [(_index_name(written.get(x, x)), inside) for x, inside in conditions]


def _index_name(lookup: Node) -> str:
    if lookup.op is not GATHER:
        return f"the index of {lookup.op.name}"
    return f"the index into {written_name(lookup.inputs[0])}"


def _misfit(name: str, error: Exception) -> Exception:
    kind = IndexError if isinstance(error, IndexError) else ValueError
    return kind(
        f"{name!r} does not fit the present data. {error} Give pm.set_data every array and "
        "every dimension's `coords` that change together."
    )
