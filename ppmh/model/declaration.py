"""From a distribution, its `dims` and its observations to a variable of one shape."""

from collections.abc import Callable
from typing import Any

from ppmh._errors import warn
from ppmh.distributions import Distribution
from ppmh.distributions.supports import Integers
from ppmh.distributions.transforms import Transform
from ppmh.graph import FLOAT, Node, Shape, as_node, inputs_of, placeholder
from ppmh.graph.lengths import can_change, plain_shape, unwatched
from ppmh.model.dims import Dimensions, Dims
from ppmh.model.imputation import gaps_in
from ppmh.model.variables import (
    RandomVariable,
    Sizing,
    check_observations,
    fitted_to_data,
    natural_shape,
    new_variable,
    variable_of,
)


def declare(
    name: str,
    make: Callable[[], Distribution],
    observed: Any,
    dims: Dims | None,
    dimensions: Dimensions,
    **options: Any,
) -> RandomVariable:
    """Return the variable; raise, naming it, if its parts do not fit together."""
    try:
        dist = make()
        dist.check_parameters()
        data = None if observed is None else as_node(observed)
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"Cannot declare {name!r}. {error}") from None
    written = dist.written_shape if dist.declared_shape is not None else None
    gaps = None
    if data is not None:
        values = _values(name, dist, data)
        gaps = gaps_in(values)
        dist = fitted_to_data(name, dist, values.shape)
        check_observations(name, dist, dist.onto_limits(values), gaps)
    elif dims is not None and written is None:
        dist = _fitted_to_dims(name, dist, dims, dimensions)
    shape = plain_shape(dist.shape)
    if dims is not None:
        dimensions.check(name, dims, shape)

    sources = _sources(shape, written, dims, dimensions, data is not None)
    follows = any(isinstance(source, str) for source in sources) or _has_changeable_parts(dist)
    sizing = None
    if follows or can_change([data, sources]):
        sizing = Sizing(sources, dimensions, shape, natural_shape(dist, len(shape)))
    variable = new_variable(name, shape, dist, observed=data, sizing=sizing, gaps=gaps, **options)
    _check_options(variable)
    _check_whole_parameters(name, dist)
    return variable


def _check_options(variable: RandomVariable) -> None:
    """Warn or raise if a transform or a start would have no effect."""
    name, dist = variable.name, variable.dist
    transforms = variable.transform, variable.default_transform
    is_restricted = any(isinstance(transform, Transform) for transform in transforms)
    if variable.observed is not None:
        if is_restricted or variable.initval is not None:
            warn(
                f"{name!r} is observed, so `transform` and `initval` have no effect, even on "
                "gaps. Use pm.Truncated for limits, and the `initvals` of pm.sample for a start.",
                UserWarning,
            )
    elif is_restricted and dist.dtype != FLOAT:
        raise ValueError(
            f"{name!r} is discrete, so it takes no transform. Use pm.Truncated for limits, or "
            "rule values out with a pm.Potential of -inf."
        )
    elif is_restricted:
        try:
            with unwatched():
                variable.transform_for(dist).forward(placeholder(name, dist.shape))
        except (IndexError, ValueError) as error:
            raise ValueError(
                f"The transform does not fit {name!r}, of shape {variable.node.shape}. {error}"
            ) from None


def _check_whole_parameters(name: str, dist: Distribution) -> None:
    for parameter, allowed in dist.parameters.items():
        source = variable_of(vars(dist).get(parameter))
        if source is None or source.observed is not None or source.dist.dtype != FLOAT:
            continue
        if isinstance(allowed, Integers):
            raise ValueError(
                f"{name!r} needs a whole number as `{parameter}`, but {source.name!r} is "
                "continuous. Give it a discrete prior, or round it with pm.math.floor."
            )


def _values(name: str, dist: Distribution, data: Node) -> Node:
    """Return the present observations as a constant."""
    if dist.declared_shape not in (None, data.shape):
        raise ValueError(
            f"{name!r} is declared with shape {dist.declared_shape}, but its data has "
            f"shape {data.shape}. Leave out `shape`, or reshape the data."
        )
    if any(node.attr.default is None for node in inputs_of([data])):
        raise TypeError(f"The data of {name!r} depends on unknowns. Use pm.Potential with pm.logp.")
    return data if data.is_constant else as_node(data.eval())


def _fitted_to_dims(
    name: str, dist: Distribution, dims: Dims, dimensions: Dimensions
) -> Distribution:
    natural = (None,) * (len(dims) - len(dist.shape)) + plain_shape(dist.shape)
    if len(natural) != len(dims):
        return dist  # `Dimensions.check` reports the wrong number of dims
    lengths = [own if n is None else n for n, own in zip(dimensions(dims), natural, strict=True)]
    if None in lengths:
        dim = dims[lengths.index(None)]
        raise ValueError(
            f"The length of {dim!r}, a dimension of {name!r}, is unknown. Declare it with "
            f"pm.Model(coords={{{dim!r}: ...}}), or give `shape`."
        )
    try:
        return dist.with_shape(lengths)
    except ValueError as error:
        raise ValueError(f"Cannot declare {name!r} with dims={dims}. {error}") from None


def _sources(
    shape: Shape, written: Any, dims: Dims | None, dimensions: Dimensions, is_observed: bool
) -> list[Node | str | None]:
    """Return what sets each axis's length from now on."""
    sources: list[Node | str | None] = []
    for axis, length in enumerate(shape):
        if written is not None and can_change(written[axis]):
            sources.append(as_node(written[axis]))
        elif dims is not None and dims[axis] in dimensions:
            sources.append(dims[axis])
        else:
            sources.append(None if written is None or is_observed else as_node(length))
    return sources


def _has_changeable_parts(dist: Distribution) -> bool:
    own = can_change([dist.written_shape, *vars(dist).values()])
    return own or any(map(_has_changeable_parts, dist.components()))
