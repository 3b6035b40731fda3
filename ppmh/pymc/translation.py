"""A PyMC model as a ppmh model, checked against PyMC and kept until the model changes."""

import enum
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile.ops import FromFunctionOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import Cast

from ppmh._errors import warn
from ppmh.distributions import Distribution, LKJCholeskyCov
from ppmh.distributions.transforms import Transform
from ppmh.graph import FLOAT, Array, Node, as_array, call
from ppmh.graph.control import calls_in
from ppmh.marginal_likelihood.priors import density_name
from ppmh.model import Model
from ppmh.pymc.codes import check_codes
from ppmh.pymc.comparison import disagreements
from ppmh.pymc.expressions import REFUSALS, Expressions, Untranslatable
from ppmh.pymc.fallback import PyTensorBox
from ppmh.pymc.families import Families
from ppmh.pymc.operations import like
from ppmh.pymc.reference import Reference
from ppmh.pymc.transforms import Carrier, Traced, beyond_default, equivalent


class FallbackWarning(UserWarning):
    """Part of a PyMC model runs in PyTensor, which is right but slower."""


class Route(enum.IntEnum):
    """The ways to express one part of a model, fastest first."""

    FAMILY = 0  # one of ppmh's distributions
    FORMULA = 1  # PyMC's formula, operation by operation
    COMPILED = 2  # PyMC's compiled function, as a black box


class Translation:
    """`model` is the ppmh model. A part that differs from PyMC's takes the next route."""

    def __init__(self, source: Any) -> None:
        if not source.free_RVs:
            raise ValueError("The model has no unknowns. Declare a variable without `observed`.")
        check_codes(source)
        self._reference = reference = Reference(source)
        self.routes = dict.fromkeys(reference.graphs, Route.FORMULA)
        self.routes |= {rv.name: Route.FAMILY for rv in source.basic_RVs}
        self._reasons: dict[str, str] = {}
        while True:
            self._declare(source)
            checked = {k: x for k, x in self._parts.items() if self.routes[k] < Route.COMPILED}
            wrong = disagreements(self.model, checked, reference, self._up_to_constants)
            if not wrong:
                break
            for name in wrong:
                self._demote(name, "a translation that differs from PyMC's values")
        self._outline = _outline(source)
        roots = [*reference.graphs.values(), *source.data_vars, *source.dim_lengths.values()]
        transforms = filter(None, source.rvs_to_transforms.values())
        ops = (x.owner.op for x in ancestors(source.named_vars.values()) if x.owner)
        self._has_user_code = any(map(_has_user_code, (*transforms, *ops)))
        self._data = {
            x: x.get_value()
            for x in ancestors(roots)
            if isinstance(x, SharedVariable) and hasattr(x.type, "dtype")
        }

    def matches(self, source: Any) -> bool:
        """Return whether the PyMC model and its data are sure to be as they were."""
        now = _outline(source)
        if self._has_user_code or len(now) != len(self._outline):
            return False
        return all(a is b for a, b in zip(now, self._outline, strict=True)) and all(
            _equal(x.get_value(borrow=True), value) for x, value in self._data.items()
        )

    def fallbacks(self) -> list[str]:
        """Describe what PyTensor computes."""
        used = [node.attr for node in calls_in(self._parts.values())]
        return list(dict.fromkeys(self.expressions.boxed[box] for box in used))

    def _demote(self, name: str, reason: str) -> None:
        self.routes[name], self._reasons[name] = Route(self.routes[name] + 1), reason

    def _declare(self, source: Any) -> None:
        self.model, self.expressions = Model(), Expressions({}, {})
        self._parts: dict[str, Node] = {}
        self._up_to_constants: set[str] = set()
        for dim, labels in source.coords.items():
            length = int(self.expressions[source.dim_lengths[dim]])
            self.model.add_coord(dim, _flat_labels(labels), length=length)
        for data in source.data_vars:
            self.model.add_data(data.name, self.expressions[data])
        basic = set(source.basic_RVs)
        for rv in dict.fromkeys(source.named_vars.values()):  # as declared, so parents come first
            if rv in basic:
                self._add_variable(source, rv)
        for rv in source.basic_RVs:
            if self.routes[rv.name] is not Route.FAMILY:
                self.model.add_potential(density_name(rv.name), self._part(rv.name))
        for name in self._reference.potentials:
            self.model.add_potential(name, self._part(name))
        for x in source.deterministics:
            self.model.add_deterministic(x.name, self._part(x.name, x), None, _is_added(source, x))
        # Dimensions only label the results: new lengths get a new translation.
        for name, dims in source.named_vars_to_dims.items():
            self.model.named_vars_to_dims[name] = tuple(dims)

    def _add_variable(self, source: Any, rv: Any) -> None:
        name, known = rv.name, self.expressions.known
        options: dict[str, Any] = {}
        if is_free := name in self._reference.values:
            value = as_array(self._reference.start[name])
            given = source.rvs_to_initial_values.get(rv)
            options["initval"] = None if given is None or isinstance(given, str) else value
        else:
            data = like(rv, self._observations(name, source.rvs_to_values[rv]))
            options["observed"] = value = np.asarray(data)
        transform = source.rvs_to_transforms[rv] if is_free else None

        def declare(make: Callable[[], Distribution], **more: Any) -> Node:
            return self.model.add_variable(name, make, **options, **more)

        if self.routes[name] is Route.FAMILY:
            try:
                dist = Families(self.expressions)(rv, value.shape)
                own = self._own_transforms(transform, rv, dist)
                node = declare(lambda: dist, **own)
                self._parts[name] = dist.logp(node if is_free else value)
                if isinstance(dist, LKJCholeskyCov):  # PyMC normalises it otherwise
                    self._up_to_constants.add(name)
            except REFUSALS as error:
                if name in self.model.named_vars:
                    raise
                self._demote(name, str(error))
        if self.routes[name] is not Route.FAMILY:
            onto = equivalent(transform, rv, value.shape, self.expressions)
            event_ndim = min(getattr(rv.owner.op, "ndim_supp", 0), value.ndim)
            node = declare(lambda: Carrier.dist(value, onto, event_ndim))
        if is_free:
            if node.dtype == FLOAT:  # raises for a censored one, whose limits no sampler reaches
                self.model.variables[node].dist.support.transform()
            known[rv] = known[self._reference.values[name]] = node
            self.expressions.trial[node] = value
        else:
            known[rv] = data

    def _observations(self, name: str, data: Any) -> Node:
        """Return a variable's data; raise where PyMC would cut off fractions or score a gap."""
        is_cast = data.owner and isinstance(getattr(data.owner.op, "scalar_op", None), Cast)
        values = np.asarray(self.expressions[data.owner.inputs[0] if is_cast else data])
        if np.isnan(values).any():
            raise ValueError(
                f"The data of {name!r} holds NaN. PyMC imputes gaps only in a plain or masked "
                "array, so give `observed` one of those."
            )
        if len(cut := values[values != np.asarray(self.expressions[data])]) and "int" in data.dtype:
            raise ValueError(
                f"{name!r} is observed as {cut[0]}, but its family takes whole numbers. Correct "
                "the data or choose another distribution."
            )
        return self.expressions[data]

    def _own_transforms(self, transform: Any, rv: Any, dist: Distribution) -> dict[str, Any]:
        """Return the options that give a variable of a known family PyMC's range of values."""
        added = beyond_default(transform, rv)
        if added == []:
            return {}
        if added is not None and len(added) > 1:
            added = None
        mapped: Transform = equivalent(
            added[0] if added else transform, rv, dist.shape, self.expressions
        )
        if isinstance(mapped, Traced) and mapped.parents:
            raise Untranslatable("a transform that depends on other variables")
        if not added:
            return {"default_transform": mapped}
        return {"default_transform": dist.support.transform(), "transform": mapped}  # in sequence

    def _part(self, name: str, written: Any = None) -> Node:
        """Return a density or a potential; or a deterministic, as it was `written`."""
        reference = self._reference
        if self.routes[name] is Route.FORMULA:
            try:
                graph = reference.stable(name) if written is None else written
                self._parts[name] = self.expressions[graph]
            except REFUSALS as error:
                self._demote(name, str(error))
        if self.routes[name] is Route.COMPILED:
            reference.require_repeatable(name)
            graph, shape = reference.graphs[name], ()
            graph = getattr(graph, "values", graph)  # without the named axes of `pymc.dims`
            if written is None:
                graph = graph.sum()
            else:
                shape = reference.at(reference.start)[name].shape
            used = set(ancestors([graph]))
            inputs = [x for x in reference.values.values() if x in used]
            inputs = inputs or list(reference.values.values())[:1]  # a call needs an argument
            box = PyTensorBox(inputs, graph, shape, None)
            self.expressions.boxed[box] = f"{name!r}, because of {self._reasons[name]}"
            self._parts[name] = call(box, *(self.expressions[x] for x in inputs))
        return self._parts[name]


def _is_added(source: Any, deterministic: Any) -> bool:
    """Return whether PyMC added a deterministic by itself, which only its name can show."""
    owner, _, ending = deterministic.name.rpartition("_")
    if ending in ("probs", "corr", "stds") and owner in {rv.name for rv in source.basic_RVs}:
        families = ("Categorical", "Multinomial", "_LKJCholeskyCov")
        return type(source[owner].owner.op).__name__.startswith(families)
    return f"{deterministic.name}_unobserved" in source.named_vars


def _flat_labels(labels: Sequence[Any] | None) -> Any:
    """PyMC also takes tuples as labels, which ArviZ cannot save."""
    if labels is not None and any(isinstance(label, tuple) for label in labels[:1]):
        return list(map(str, labels))
    return labels


def _outline(source: Any) -> list[Any]:
    """Return the objects that a model is made of. PyMC replaces them, and never edits one."""
    tables = (source.rvs_to_transforms, source.rvs_to_initial_values, source.named_vars_to_dims)
    values = [value for table in tables for value in table.values()]
    return [*source.named_vars.values(), *source.coords.values(), *values]


def _has_user_code(part: Any) -> bool:
    """Whether an operation or a transform runs a user's function, which may read anything."""
    inner = [x.owner.op for x in ancestors(getattr(part, "inner_outputs", ())) if x.owner]
    inner += getattr(part, "transform_list", ())
    return (
        isinstance(part, CustomDistRV | CustomSymbolicDistRV | FromFunctionOp)
        or (hasattr(part, "args_fn") and not _is_pymcs(part.args_fn))
        or not _is_pymcs(type(part))
        or any(map(_has_user_code, inner))
    )


def _is_pymcs(thing: Any) -> bool:
    return str(getattr(thing, "__module__", "")).partition(".")[0] in ("pymc", "pytensor")


def _equal(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)


_translations: weakref.WeakKeyDictionary[Any, Translation] = weakref.WeakKeyDictionary()


def translated(source: Any, quiet: bool = False) -> Translation:
    """Return a PyMC model's translation, and say what in a new one is left to PyTensor."""
    translation = _translations.get(source)
    if translation is None or not translation.matches(source):
        translation = _translations[source] = Translation(source)
        if not quiet and (parts := translation.fallbacks()):
            message = (
                "ppmh cannot translate all of this model, so PyTensor computes "
                f"{'; '.join(parts)}. The posterior is the same, but sampling is slower."
            )
            warn(message, FallbackWarning)
    return translation
