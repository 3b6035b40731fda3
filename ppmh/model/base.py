"""What a model holds. `Model` adds the ways to declare, change and inspect it."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppmh.graph import Array, Node
from ppmh.graph.folds import Folds
from ppmh.graph.lengths import Length
from ppmh.graph.recursion import IN_STEP
from ppmh.model.dims import Dimensions, Dims, check_label
from ppmh.model.imputation import split
from ppmh.model.labels import Misordered, aligned
from ppmh.model.variables import RandomVariable


class Nodes(list[Node]):
    """A list that finds nodes by identity, since `==` on nodes compares their elements."""

    def __contains__(self, node: object) -> bool:
        return any(item is node for item in self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list) and list(map(id, self)) == list(map(id, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: list[Node]) -> Nodes:  # type: ignore[override]
        return Nodes([*self, *other])

    def index(self, node: Node, *limits: Any) -> int:
        if node not in self:
            raise ValueError(f"{node!r} is not among {self}.")
        return list(map(id, self)).index(id(node), *limits)

    def remove(self, node: Node) -> None:
        del self[self.index(node)]


class BaseModel:
    """Named variables, data, deterministics and potentials, in the order declared."""

    def __init__(self) -> None:
        self.name = ""
        self.named_vars: dict[str, Node] = {}
        self.declared: dict[Node, RandomVariable] = {}
        self.variables: dict[Node, RandomVariable] = {}  # one with gaps is here as its two parts
        self.deterministics, self.potentials, self.data_vars = Nodes(), Nodes(), Nodes()
        self.dim_lengths = Dimensions()
        self.misordered = Misordered()
        self.automatic: set[str] = set()  # the deterministics that ppmh added by itself
        self.folded_constants = Folds()
        self.coords = self.dim_lengths.labels
        self.named_vars_to_dims: dict[str, Dims] = {}
        self.frozen_lengths: list[Length] = []  # lengths used as plain numbers, which must stay
        self.compiled: dict[Any, Any] = {}  # the cache of reuse.py
        self.just_frozen: list[Length] = []  # read since the last declaration; may be unused

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str):
            return isinstance(name, Node) and self.named_vars.get(str(name.name)) is name
        return name in self.named_vars or self.name_for(name) in self.named_vars

    def __getitem__(self, name: str) -> Node:
        if not isinstance(name, str) or name not in self:
            raise KeyError(f"The model has no variable {name!r}, only {list(self.named_vars)}.")
        return self.named_vars[own if (own := self.name_for(name)) in self.named_vars else name]

    def nodes_named(self, names: Any) -> list[Node]:
        """Return the nodes for one name or several, without repeats."""
        listed = [names] if isinstance(names, str | Node) else () if names is None else names
        return list(dict.fromkeys(self[repr(x) if isinstance(x, Node) else x] for x in listed))

    def by_labels(self, name: str, value: Any) -> Any:
        """Return a pandas or xarray value in the order of a variable's dimensions and labels."""
        dims = self.named_vars_to_dims.get(name, ())
        return aligned(f"the value of {name!r}", value, dims, self.coords)

    def name_for(self, name: str) -> str:
        """Return a name with this model's prefix."""
        prefix = f"{self.name}::" if self.name else ""
        return name if name.startswith(prefix) else prefix + name

    @property
    def free_RVs(self) -> Nodes:
        """The unknowns."""
        return Nodes(node for node, each in self.variables.items() if each.observed is None)

    @property
    def observed_RVs(self) -> Nodes:
        """The variables that have data."""
        return Nodes(node for node, each in self.variables.items() if each.observed is not None)

    @property
    def basic_RVs(self) -> Nodes:
        """The free variables, then the observed ones."""
        return self.free_RVs + self.observed_RVs

    @property
    def unobserved_RVs(self) -> Nodes:
        """What a posterior holds: the free variables, then the deterministics."""
        return self.free_RVs + self.deterministics

    def impute(self, variable: RandomVariable, gaps: Array | None) -> None:
        """Give a variable other gaps, and the parts that go with them."""
        if np.array_equal(gaps, variable.gaps):  # type: ignore[arg-type]
            return
        variable.gaps = gaps
        parts = self._parts(variable)
        if variable.parts:
            self.deterministics.remove(variable.node)
        for old in variable.parts:
            del self.named_vars[old.name]
        self._add_parts(variable, parts)
        self.variables.clear()
        for each in self.declared.values():
            self.variables.update({part.node: part for part in each.parts or [each]})

    def _parts(self, variable: RandomVariable) -> list[RandomVariable]:
        parts = split(variable)
        for name in {part.name for part in parts} - {part.name for part in variable.parts}:
            self._new_name(name)
        return parts

    def _add_parts(self, variable: RandomVariable, parts: list[RandomVariable]) -> None:
        variable.parts = parts
        self.named_vars.update({part.name: part.node for part in parts})
        if parts:
            self.deterministics.append(variable.node)
            self.automatic.add(variable.name)

    def _new_name(self, name: str) -> str:
        if IN_STEP.get():
            raise ValueError(
                f"The step of a scan declares {name!r}. Declare it outside, with a first axis for "
                "the steps, and pass it in `series`; or return the value as an output."
            )
        check_label("variable", name)
        check_label("variable", name := self.name_for(name))
        if name in self.named_vars:
            raise ValueError(f"The model already has a variable {name!r}. Choose another name.")
        if name in self.dim_lengths or name in self.dim_lengths.axes:
            raise ValueError(_clash(name))
        return name

    def _check_dimension(self, dim: str, also_taken: str = "") -> None:
        check_label("dimension", dim)
        if dim in self.named_vars or dim == also_taken:
            raise ValueError(_clash(dim))


def _clash(name: str) -> str:
    return (
        f"{name!r} cannot name both a variable and a dimension: results would lose the variable. "
        "Rename one of them."
    )
