"""Compares a translation with PyMC's own densities and deterministics at several points."""

from collections.abc import Iterator, Mapping

import numpy as np

from ppmh.graph import FLOAT, Array, Node, as_node, evaluate, placeholder, substitute
from ppmh.model import Model
from ppmh.pymc.reference import Reference

_SCATTERS = (0.1, 0.5, 1.0, 1.0)
_TOLERANCE = 1e-5  # PyTensor does some arithmetic on constants in single precision
_FAR_TAIL = -20.0  # below this log-density, 1 - p in PyMC's formulas has lost its digits


def _points(model: Model, start: Mapping[str, Array]) -> Iterator[dict[Node, Array]]:
    """Yield values of the unknowns, scattered around PyMC's start within their supports."""
    rng = np.random.default_rng(0)
    for scatter in _SCATTERS:
        point: dict[Node, Array] = {}
        for node in model.free_RVs:
            variable, value = model.variables[node], as_node(start[str(node.name)])
            if node.dtype == FLOAT:
                transform = variable.transform_for(variable.dist)
                free = transform.forward(value).eval(point)
                free = np.where(np.isfinite(free), free, 0.0)
                free += rng.uniform(-scatter, scatter, free.shape)
                point[node] = transform.backward(as_node(free)).eval(point)
            else:
                moved = value + rng.integers(-1, 2, node.shape) * (scatter > _SCATTERS[0])
                inside = variable.dist.support.contains(moved).eval(point)
                is_joint = bool(variable.dist.event_shape)
                point[node] = np.where(inside.all() if is_joint else inside, moved, value)
        yield point


def _agree(ours: Array, theirs: Array, is_density: bool) -> bool:
    # PyMC rules out every element of a term if one has invalid parameters.
    if is_density and (ours.shape != theirs.shape or not np.isfinite(theirs).any()):
        ours, theirs = ours.sum(), theirs.sum()
    if ours.shape != theirs.shape:
        return False
    close = np.isclose(ours, theirs, _TOLERANCE, _TOLERANCE, equal_nan=True)
    if is_density:
        rough = ~np.isfinite(theirs) | np.isclose(ours, theirs, 0.05)
        close |= ~(np.fmax(ours, theirs) > _FAR_TAIL) & rough
    else:
        close |= ~np.isfinite(theirs)
    return bool(close.all())


def disagreements(
    model: Model, parts: Mapping[str, Node], reference: Reference, up_to_constants: set[str]
) -> set[str]:
    """Return the names of the parts whose values differ from PyMC's."""
    # These inputs have final shapes, so the graphs simplify as they will for sampling.
    final = {node: placeholder(str(node.name), node.shape, node.dtype) for node in model.free_RVs}
    nodes = substitute(parts.values(), final)
    deterministics = {node.name for node in model.deterministics}
    wrong, offsets = set(), dict[str, Array | int]()
    for point in _points(model, reference.start):
        try:
            theirs = reference.at({str(node.name): value for node, value in point.items()})
        except (IndexError, AssertionError, np.linalg.LinAlgError):
            if not offsets:
                raise
            continue  # further out, PyMC raises at points that ppmh gives no density
        values = evaluate(nodes, {final[node]: value for node, value in point.items()})
        with np.errstate(invalid="ignore"):
            for name, ours in zip(parts, values, strict=True):
                offsets.setdefault(name, theirs[name] - ours if name in up_to_constants else 0)
                if not _agree(ours + offsets[name], theirs[name], name not in deterministics):
                    wrong.add(name)
    return wrong
