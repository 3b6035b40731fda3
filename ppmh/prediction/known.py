"""What a fit and the data say of each variable, as the model now stands."""

import functools
import itertools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ppmh.distributions import Distribution, LKJCholeskyCov, LKJCorr, ZeroSumNormal
from ppmh.distributions.supports import REAL, Arrays
from ppmh.graph import FLOAT, Array, Node, Shape, toposort
from ppmh.graph.lengths import can_change, plain_shape
from ppmh.graph.reductions import COUNT
from ppmh.model import Model
from ppmh.model.variables import RandomVariable, variable_of
from ppmh.prediction.series import Series
from ppmh.prediction.traces import Axis, Trace, picked


class ImplicitFreezeWarning(UserWarning):
    """A variable keeps its draws or its data, although what it was fitted under has changed."""


@dataclass
class Known:
    """The known elements of a variable or a deterministic. The others are to be drawn."""

    draws: Array  # one row per draw: of the whole value, or of the gaps that `slots` number
    mask: Array | None = None  # which elements are known, unless all are
    data: Array | None = None  # observations, with NaN elsewhere
    slots: Array | None = None  # beside `data`: each gap's column of `draws`, or -1
    times: Array | None = None  # which times of a longer series the model has
    moved: dict[int, str] = field(default_factory=dict)  # the dimensions that are in a new order
    error: str = ""  # raised, and `doubt` warned of, only if the value is needed
    doubt: str = ""

    @classmethod
    def of_data(cls, data: Array, slots: Array, draws: Array) -> "Known":
        mask = ~np.isnan(data) | (slots >= 0)
        return cls(draws, None if mask.all() else mask, data, slots)

    @property
    def shape(self) -> Shape:
        return self.draws.shape[1:] if self.data is None else self.data.shape

    def at(self, places: Sequence[Array]) -> "Known":
        """Return the elements at these places along each axis. At -1 nothing is known."""
        if self.data is not None and self.slots is not None:
            data, slots = picked(self.data, places, np.nan), picked(self.slots, places, -1)
            return Known.of_data(data, slots, self.draws)
        mask = picked(np.ones(self.shape, bool), places, False)
        return Known(picked(self.draws, places, 0), None if mask.all() else mask)


def ancestry(nodes: Iterable[Node]) -> list[RandomVariable]:
    """Return the variables that expressions take values or lengths from, in the order declared."""
    found: set[RandomVariable] = set()
    seen: set[Node] = set()
    pending = list(nodes)
    while pending:
        order, pending = toposort(pending, seen), []
        seen.update(order)
        for variable in filter(None, map(variable_of, order)):
            if (whole := variable.whole or variable) not in found:
                found.add(whole)
                pending += whole.expressions() + whole.length_sources()
    return sorted(found, key=lambda variable: variable.number)


def predictors(model: Model) -> set[Node]:
    """Return the variables whose values, not just their lengths, go into a density."""
    roots = [x for each in model.declared.values() for x in each.expressions()] + model.potentials
    order = toposort(roots, {node for node in toposort(roots) if node.op is COUNT})
    return {(each.whole or each).node for each in map(variable_of, order) if each}


class FittedDraws:
    """Matches the draws and the data of a trace with the model's present labels and lengths."""

    def __init__(self, model: Model, trace: Trace, redrawn: Collection[Node] = ()) -> None:
        self.model, self.trace = model, trace
        self.changed = {*redrawn, *trace.revised_data}
        self.nothing = np.empty((trace.rows, 0))

    def stored(self, node: Node, is_frozen: bool = False) -> Known:
        """Return what the trace holds of a free variable or a deterministic."""
        known, shape = Known(self.trace[node]), plain_shape(node.shape)
        if is_frozen and known.shape == shape:
            axes = self.trace.axes(node, shape, shape)
            if any(axis.has_new for axis in axes):
                return known  # by position, since the labels cannot say
        known = self._aligned(node, known)
        if is_frozen:
            return replace(known, moved={}, doubt="")
        if variable := variable_of(node):
            known.doubt = known.doubt or self._doubt(variable, "its draws from the trace")
        return known

    def observed(self, variable: RandomVariable) -> Known | None:
        """Return the data, with the draws of those gaps that were fitted; None for new rows."""
        data, node = _data(variable), variable.node
        if node.dtype != FLOAT and (fractions := data[data % 1 > 0]).size:
            error = f"{node!r} is discrete, but its data has {fractions[0]}. Give whole numbers."
            return Known(self.nothing, error=error)
        known = self._bare(data)
        fitted = self._fitted(variable, data) if variable.gaps is not None else None
        if data.shape != node.shape:  # the model was resized, but these observations were not
            axes = self.trace.axes(node, data.shape, plain_shape(node.shape))
            if not any(axis.is_named for axis in axes) and self._has_new_rows(variable):
                return None
            is_same = fitted is not None and fitted.shape == data.shape
            return self._aligned(node, fitted if fitted and is_same else known)
        if fitted is not None:
            then = self._same_rows(node, fitted, data)
            if then is not None and then.slots is not None:
                known = Known.of_data(data, np.where(np.isnan(data), then.slots, -1), then.draws)
        elif variable.gaps is not None and f"{variable.name}_observed" in self.trace.observed:
            known.doubt = (
                f"The trace lacks {variable.name!r}, and any draws that fit its gaps, so those are "
                "drawn afresh. Keep it in `var_names` when sampling, or list it in `sample_vars`."
            )
        was = fitted.data if fitted else self.trace.observed.get(variable.name)
        if was is not None and np.array_equal(was, data, equal_nan=True):
            known.doubt = self._doubt(variable, "its data")
        return known

    def relabelled(self, variable: RandomVariable) -> Known | None:
        """Return observations that are no `Data` under their fitted labels, if those have moved."""
        dims = self.model.named_vars_to_dims.get(variable.name, ())
        if can_change(variable.observed) or not self._moved.keys() & set(dims):
            return None
        data = _data(variable)
        fitted = self._fitted(variable, data)
        if fitted is None or not np.array_equal(np.asarray(fitted.data), data, equal_nan=True):
            return None
        axes = self.trace.axes(variable.node, data.shape, plain_shape(variable.node.shape))
        if all(axis.is_in_place or (axis.is_named and axis.places.max() >= 0) for axis in axes):
            return self._aligned(variable.node, fitted)
        return None

    def continued(self, variable: RandomVariable) -> Known | None:
        """Return the fitted part of an observed series that has gained times; else None."""
        if not isinstance(variable.dist, Series):
            return None
        data, node = _data(variable), variable.node
        fitted = self._fitted(variable, data)
        if data.shape != node.shape:
            fitted = fitted or self._bare(data)
        elif fitted is None or self._same_rows(node, fitted, data) is None:
            return None
        axes = self.trace.axes(node, fitted.shape, plain_shape(node.shape))
        time = -len(variable.dist.lengths)
        if not (axes and axes[time].has_new):
            return None
        is_padded = data.shape == node.shape and np.isnan(data.take(-1, time)).any()
        # Values at the new times are data if gaps follow them. Otherwise they only set the length.
        return self.observed(variable) if is_padded else self._aligned(node, fitted)

    def complete(self, variable: RandomVariable) -> Known:
        """Return the whole of a variable as it was fitted, or else the reason to refuse it."""
        if variable.observed is not None:
            known, lacking = self.observed(variable), "gaps"
        elif variable.node in self.trace:
            known, lacking = self.stored(variable.node), "elements"
        else:
            error = f"The trace lacks {variable.name}. Keep it in `var_names` when sampling."
            return Known(self.nothing, error=error)
        if known is not None and known.mask is None:
            return known
        error = (
            f"{variable.name!r} has {lacking} that the trace has no draws of. Restore the data and "
            "labels that it was fitted to, with pm.set_data, or keep it in `var_names`."
        )
        return Known(self.nothing, error=error)

    def _bare(self, data: Array) -> Known:
        return Known.of_data(data, np.full(data.shape, -1), self.nothing)

    def _fitted(self, variable: RandomVariable, data: Array) -> Known | None:
        """Return the data that was fitted and the draws of its gaps, if the trace shows them."""
        trace, name = self.trace, variable.name
        if name in trace.observed:
            then = trace.observed[name].values
            then = then.reshape(()) if then.size == 1 and not data.ndim else then
            return self._bare(then)
        whole = trace[variable.node] if name in trace.draws else None
        if variable.parts and variable.parts[0].node in trace:
            draws = trace[variable.parts[0].node].reshape(trace.rows, -1)
            seen, then = trace.observed.get(f"{name}_observed"), data
            if seen is not None and data.ndim and data.size:  # rows may have been added
                then = data[: (seen.size + draws.shape[1]) // data[0].size]
            gaps = np.isnan(then)
            is_same = gaps.sum() == draws.shape[1]
            if is_same and seen is not None:
                is_same = np.array_equal(seen.values.ravel(), then[~gaps])
            if is_same and whole is not None:
                filled = np.array(then)
                filled[gaps] = draws[0]
                is_same = np.array_equal(whole[0], filled)
            if is_same:
                return Known.of_data(then, _numbered(gaps), draws)
        if whole is None:
            return None
        gaps = np.array((whole != whole[0]).any(0))
        then = np.where(gaps, np.nan, whole[0])
        seen = trace.observed.get(f"{name}_observed")
        if seen is not None and seen.size < (~gaps).sum():  # a discrete gap may never have moved
            gaps[~gaps] = _are_spare(then[~gaps].tolist(), seen.values.ravel().tolist())
        return Known.of_data(then, _numbered(gaps), whole[:, gaps])

    def _same_rows(self, node: Node, fitted: Known, data: Array) -> Known | None:
        """Return the fit in the data's order, unless the data is of other rows altogether."""
        if len(fitted.shape) != data.ndim:
            return None
        axes = self.trace.axes(node, fitted.shape, data.shape)
        then = fitted.at([axis.places for axis in axes])
        assert then.data is not None
        both = ~np.isnan(then.data) & ~np.isnan(data)
        agrees = (then.data == data)[both].all() and (both.any() or fitted.shape == data.shape)
        return then if agrees or (axes and axes[0].is_named) else None

    def _sources(self, variable: RandomVariable) -> set[Node]:
        """Return the `Data` arrays that give a variable a length or share its dimensions."""
        dims = self.model.named_vars_to_dims
        own, used = set(dims.get(variable.name, ())) - {None}, toposort(variable.length_sources())
        sharing = [x for x in self.model.data_vars if own & set(dims.get(str(x.name), ()))]
        return {x for x in (*used, *sharing) if x.ndim and x in self.model.data_vars}

    def _has_new_rows(self, variable: RandomVariable) -> bool:
        parents = toposort(x for each in ancestry([variable.node]) for x in each.expressions())
        arrays = {x for x in parents if x.ndim and x in self.model.data_vars}
        return any(
            x in self.changed or x.name not in self.trace.constant
            for x in (arrays | self._sources(variable)) - {variable.observed}
        )

    def _doubt(self, variable: RandomVariable, kept: str) -> str:
        """Return a warning if what a variable was fitted under has changed."""
        causes: list[object] = []
        if self.changed:
            causes += [x for x in toposort(variable.expressions()) if x in self.changed]
        dims = self.model.named_vars_to_dims.get(variable.name) or [None] * variable.node.ndim
        lengths = zip(dims, plain_shape(variable.node.shape), strict=True)
        bare = {n for dim, n in lengths if self.model.coords.get(str(dim)) is None}
        if isinstance(variable.dist, LKJCholeskyCov):
            bare.add(variable.dist.n)
        if bare and variable.observed is None:
            if self.changed and self.trace[variable.node].shape[1:] != variable.node.shape:
                causes += self._sources(variable) & self.changed
            causes += [dim for dim in self._moved if self._may_follow(variable, bare, dim)]
        if not causes:
            return ""
        return (
            f"{variable.name!r} keeps {kept}, although {list(dict.fromkeys(causes))} changed. "
            "Put it in `sample_vars` to draw it afresh, or in `freeze_vars`."
        )

    @functools.cached_property
    def _moved(self) -> dict[str, Axis]:
        """The dimensions whose fitted labels are no longer in their places."""
        axes = {
            dim: Axis(dim, now.array, then)
            for dim, now in self.model.coords.items()
            if now is not None and (then := self.trace.labels(dim)) is not None
        }
        return {dim: axis for dim, axis in axes.items() if not axis.is_in_place}

    def _may_follow(self, variable: RandomVariable, lengths: Collection[int], dim: str) -> bool:
        """Return whether axes of these lengths, which have no labels, may run along a dimension."""
        model, axis = self.model, self._moved[dim]
        along = {model[name] for name, dims in model.named_vars_to_dims.items() if dim in dims}
        sources = toposort([*variable.expressions(), *variable.length_sources()])
        if variable.sizing and {len(axis.now), len(axis.now) - 1} & {*lengths}:
            return not {*along, model.dim_lengths[dim]}.isdisjoint(sources)
        users = [x for x in along if x not in model.declared]
        users += [y for x in along & model.declared.keys() for y in model.declared[x].expressions()]
        is_as_long = len(axis.now) == len(axis.then) and len(axis.now) in lengths
        return is_as_long and variable.node in set(toposort(users))

    def _aligned(self, node: Node, known: Known) -> Known:
        """Return fitted values under the model's labels, and say why if that is not possible."""
        shape, variable = plain_shape(node.shape), variable_of(node)
        try:
            axes = self.trace.axes(node, known.shape, shape)
            if len(known.shape) != len(shape):
                raise ValueError(f"It has shape {known.shape} in the trace, but {shape} now.")
            if all(axis.is_unchanged for axis in axes):
                return known
            places, times = [axis.places for axis in axes], None
            if variable is None and any(axis.has_new for axis in axes):
                raise ValueError("It has elements that the trace lacks.")
            if variable is not None:
                time = len(axes) - len(variable.dist.event_shape)
                is_series = isinstance(variable.dist, Series)
                _check_event(variable.dist, axes[time + is_series :])
                if is_series and any(axis.has_new for axis in axes):
                    places[time], times = axes[time].continued()
        except ValueError as error:
            message = (
                f"Cannot match {node!r} with its fit. {error} To draw it afresh from its prior, "
                f"give sample_vars=[{node.name!r}, ...]."
            )
            return Known(self.nothing, error=message)
        moved = {i: str(axis.dim) for i, axis in enumerate(axes) if not axis.is_in_place}
        aligned = replace(known.at(places), times=times, moved=moved)
        for axis in axes:
            if axis.is_of_another_kind:
                aligned.doubt = (
                    f"The labels of {axis.dim!r} are not of the kind that the trace has, so all "
                    f"of {node!r} is drawn afresh. If that is meant, put it in `sample_vars`."
                )
        return aligned


def _check_event(dist: Distribution, axes: Sequence[Axis]) -> None:
    """Raise unless the elements of one event, which depend on each other, may change so."""
    family, support = type(dist).__name__, dist.support
    is_free = isinstance(support, Arrays) and support.elements is REAL
    for axis in (axis for axis in axes if not axis.is_unchanged):
        along = f"along {axis.dim!r}" if axis.dim else "of one value"
        if isinstance(dist, LKJCorr | LKJCholeskyCov):
            raise ValueError(f"A factor from {family} cannot change its size or order.")
        is_cut = axis.has_lost and not isinstance(
            dist, ZeroSumNormal
        )  # a subset of effects is valid
        if not is_free and (axis.has_new or is_cut):
            raise ValueError(f"The elements of a {family} {along} constrain each other.")
        if axis.has_new and axis.has_lost:
            raise ValueError(
                f"New elements of a {family} {along} depend on all the fitted ones, so keep "
                "every fitted label beside the new ones."
            )


def _data(variable: RandomVariable) -> Array:
    assert variable.observed is not None
    data = variable.observed.eval()
    return data.astype(FLOAT) if data.dtype.kind == "b" else data


def _are_spare(values: list[float], seen: list[float]) -> Array:
    """Return, for each value, whether the others still hold all of `seen`, in order."""

    def matched(values: list[float], seen: list[float]) -> Array:
        counts = itertools.accumulate(values, lambda n, x: n + (seen[n : n + 1] == [x]), initial=0)
        return np.array(list(counts)[:-1])

    return matched(values, seen) + matched(values[::-1], seen[::-1])[::-1] >= len(seen)


def _numbered(gaps: Array) -> Array:
    return np.where(gaps, np.cumsum(gaps).reshape(np.shape(gaps)) - 1, -1)
