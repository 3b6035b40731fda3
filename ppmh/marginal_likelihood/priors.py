"""The mass of the prior as the model writes it: 1, unless it is restricted or a user's formula.

Where that mass has no formula, it is the evidence of a model that has only those priors.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ppmh.distributions import Distribution, Flat
from ppmh.distributions.transforms import Chain, Interval, Ordered, Transform
from ppmh.graph import FLOAT, Array, Node, as_node, evaluate, inputs_of, substitute
from ppmh.graph.control import KEY, LIVE
from ppmh.model import Model, Potential
from ppmh.model.joint import Role, Unknown
from ppmh.sampling.from_function import Anything
from ppmh.target.target import Target

_PROBED = 8  # elements of a variable whose tails are looked at
_FAR, _FAR_LOGARITHMS = np.array([1e15, 1e30]), np.array([150.0, 300.0])


def density_name(name: str) -> str:
    """Return the name of the potential that holds a variable's density, if its family does not."""
    return f"the density of {name}"


def _has_flat_part(dist: Distribution) -> bool:
    return isinstance(dist, Flat) or any(map(_has_flat_part, dist.components()))


def _improper(unknown: Unknown) -> ValueError:
    return ValueError(
        f"The prior of {unknown.name!r} is improper, so the model has no evidence. Give it a "
        "proper one, such as a Normal or HalfNormal that is as wide as you believe."
    )


def _steps(transform: Transform) -> Iterator[Transform]:
    if isinstance(transform, Chain):
        for part in transform.transforms:
            yield from _steps(part)
    elif type(transform) is not Transform and not _is_unbounded(transform):
        yield transform


def _is_unbounded(transform: Transform) -> bool:
    return isinstance(transform, Interval) and transform.lower is None and transform.upper is None


def _bounds(transform: Transform) -> tuple[Node, ...]:
    return transform.ends() if isinstance(transform, Interval) else ()


def _restrictions(unknown: Unknown) -> list[Transform]:
    """Return the transforms that a user has added to the family's own."""
    if not unknown.variable.has_own_transform:
        return []
    steps, own = list(_steps(unknown.transform)), list(_steps(unknown.dist.support.transform()))
    pairs = zip(steps, own, strict=False)
    same = all(type(a) is type(b) and _are_same(_bounds(a), _bounds(b)) for a, b in pairs)
    return steps[len(own) :] if same else steps


def _are_same(first: tuple[Node, ...], second: tuple[Node, ...]) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))


def _log_share_in_order(unknown: Unknown, restrictions: list[Transform]) -> float | None:
    """Each order of exchangeable values is as likely as any other."""
    dist, (order, *others) = unknown.dist, restrictions
    is_exchangeable = not dist.event_shape and dist.parameter_shape[-1:] in ((), (1,))
    if others or type(order) is not Ordered or order.positive or not is_exchangeable:
        return None
    return -math.prod(dist.shape[:-1]) * math.lgamma(dist.shape[-1] + 1)


class Prior:
    """`log_mass` is the known factor of the mass, and the `doubtful` unknowns have the other."""

    def __init__(self, target: Target) -> None:
        self.model, self.log_mass, self.is_restricted = target.model, 0.0, False
        self.doubtful: list[Unknown] = []
        shares = {}
        for node, unknown in target.unknowns.items():
            if unknown.variable.whole is not None or not node.size:  # gaps follow the likelihood
                continue
            restrictions, is_flat = _restrictions(unknown), _has_flat_part(unknown.dist)
            if is_flat and not restrictions:
                raise _improper(unknown)
            is_formula = unknown.dist.has_user_code or density_name(unknown.name) in self.model
            if is_flat or is_formula:
                self.doubtful.append(unknown)
                self.is_restricted |= bool(restrictions)
            elif restrictions and (share := _log_share_in_order(unknown, restrictions)) is not None:
                shares[node] = share
            elif restrictions:
                self.doubtful.append(unknown)
                self.is_restricted = True
        self._densities: dict[Node, Node] = {}
        if self.doubtful:
            self._gather()
        self.log_mass = sum(share for node, share in shares.items() if node not in self._densities)
        self.is_restricted |= any(node in self._densities for node in shares)

    def _gather(self) -> None:
        """Find the log-density of each doubtful unknown's coordinate, and of its ancestors'."""
        model = self.model
        self._plain = plain = Target.of(model, {x for x in model.free_RVs if x.dtype == FLOAT})
        by_name: dict[tuple[str, Role], Node] = {}
        for term in plain.terms:  # a later term of the same name guards an index
            by_name.setdefault((term.name, term.role), term.total)
        owners = {unknown.coordinate: node for node, unknown in plain.unknowns.items()}
        waiting = [unknown.variable.node for unknown in self.doubtful]
        while waiting:
            if (node := waiting.pop()) not in self._densities:
                name, unknown = str(node.name), plain.unknowns[node]
                keys = (
                    (name, Role.PRIOR),
                    (name, Role.JACOBIAN),
                    (density_name(name), Role.LIKELIHOOD),
                )
                total = unknown.transform.log_winding(unknown.coordinate).sum()
                self._densities[node] = total = sum(
                    (by_name[k] for k in keys if k in by_name), total
                )
                waiting += [owners[x] for x in inputs_of([total]) if x in owners]

    @property
    def has_parents(self) -> bool:
        """Whether a doubtful density depends on another unknown."""
        coordinates = set(self._plain.coordinates)
        return any(
            len(coordinates.intersection(inputs_of([x]))) > 1 for x in self._densities.values()
        )

    def alone(self, values: Mapping[Node, Array], given_parents: bool) -> Model:
        """Return a model of those priors alone, which starts at these values of the unknowns.

        With `given_parents`, each doubtful density has its parents fixed at those values.
        """
        plain, starts = self._plain, {LIVE: np.array(True), KEY: np.array(0)}
        unknowns = plain.parents_first(plain.unknowns[node] for node in self._densities)
        for unknown in unknowns:
            free = unknown.transform.forward(as_node(values[unknown.variable.node]))
            starts[unknown.coordinate] = evaluate([free], starts)[0]
        for node in (unknown.variable.node for unknown in self.doubtful):
            if _has_infinite_tail(plain.unknowns[node], self._densities[node], starts):
                raise _improper(plain.unknowns[node])
        if given_parents:
            unknowns = [plain.unknowns[unknown.variable.node] for unknown in self.doubtful]
        with Model() as model:
            nodes = {
                (x := u.coordinate): Anything(u.name, x.dtype, shape=x.shape, initval=starts[x])
                for u in unknowns
            }
            for unknown in unknowns:
                x, density = unknown.coordinate, self._densities[unknown.variable.node]
                fixed = {x: as_node(starts[x]) for x in inputs_of([density]) if x in plain.bits}
                (density,) = substitute(
                    [density], fixed | {x: nodes[x]} if given_parents else nodes
                )
                Potential(f"the prior of {unknown.name}", density)
        return model


def _has_infinite_tail(unknown: Unknown, log_density: Node, start: Mapping[Node, Array]) -> bool:
    """Whether the density fails to fall far out, along one of some elements or along all."""
    x = unknown.coordinate
    axes = np.unique(np.linspace(0, x.size - 1, _PROBED).astype(int))
    directions = np.vstack([np.ones(x.size), axes[:, None] == np.arange(x.size)])

    def along(direction: Array, distances: Array) -> tuple[Array, Array]:
        places = (start[x] + distance * direction.reshape(x.shape) for distance in distances)
        rows = [evaluate([log_density, unknown.value], {**start, x: at}) for at in places]
        return np.array([row[0] for row in rows]), np.array([row[1] for row in rows])

    for direction in (*directions, *-directions):
        distances = _FAR if x.dtype == FLOAT else np.sqrt(_FAR).round()
        heights, values = along(direction.astype(x.dtype), distances.astype(x.dtype))
        heights += np.log(distances)  # a tail must fall faster than 1 / distance
        if not np.isfinite(values).all() or np.array_equal(*values):  # the value has overflowed
            heights = along(direction, _FAR_LOGARITHMS)[0]
        if np.isfinite(heights).all() and heights[1] > heights[0] - 1e-6:
            return True
    return False
