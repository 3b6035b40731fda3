"""Reading draws from inference data, a dataset or a list of points."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppmh.graph import FLOAT, Array, Node, as_array
from ppmh.model import Model
from ppmh.results.inference_data import SAMPLE_DIMS, dataset, group_of


class Trace:
    """Draws by name, as rows."""

    def __init__(self, source: Any, sample_dims: Sequence[str] | None, model: Model) -> None:
        import xarray as xr

        self.source, self.declared_dims = source, model.named_vars_to_dims
        self.dims = (
            (sample_dims,) if isinstance(sample_dims, str) else tuple(sample_dims or SAMPLE_DIMS)
        )
        points = [source] if isinstance(source, dict) else source
        if isinstance(points, list) and points and all(isinstance(x, Mapping) for x in points):
            columns = {name: as_array([[point[name] for point in points]]) for name in points[0]}
            draws = dataset(columns)
        elif (draws := group_of(source, "posterior")) is None:
            draws = source.to_dataset() if isinstance(source, xr.DataTree) else source
        if not isinstance(draws, xr.Dataset) or not draws.data_vars:
            raise TypeError(
                f"Found no posterior in this {type(source).__name__}. Give the result of "
                "pm.sample, one of its groups such as idata.prior, or a list of points."
            )
        if any(dim not in draws.dims for dim in self.dims):
            raise ValueError(
                f"The trace has the dimensions {list(draws.dims)}, not {list(self.dims)}. Name "
                "those that run over draws with `sample_dims`."
            )
        self.draws = draws
        self.shape = tuple(draws.sizes[dim] for dim in self.dims)
        self.rows = math.prod(self.shape)

    def __contains__(self, node: Node) -> bool:
        return node.name in self.draws.data_vars

    def __getitem__(self, node: Node) -> Array:
        stored = self.draws.variables[node.name]
        own = [dim for dim in stored.dims if dim not in self.dims]
        declared = self.declared_dims.get(str(node.name), ())
        own = list(declared) if set(declared) == set(own) else own  # a trace may be transposed
        if stored.dims != (*self.dims, *own):
            sizes = self.draws.sizes
            stored = stored.set_dims({dim: sizes[dim] for dim in (*self.dims, *own)})
        values = stored.values.reshape(self.rows, *stored.shape[len(self.dims) :])
        if node.dtype != FLOAT and values.dtype.kind == "f" and (values != np.rint(values)).any():
            raise ValueError(f"{node!r} is an integer in the model, but not in the trace.")
        return values.astype(node.dtype, copy=False)

    def group(self, name: str) -> Mapping[str, Any]:
        """Return the variables of another group of the source, if it has that."""
        group = group_of(self.source, name)
        return {} if group is None else group.variables

    def changed_data(self, model: Model) -> set[Node]:
        """Return the model's `Data` that the trace records with other values."""
        then = self.group("constant_data")
        return {
            node
            for node in model.data_vars
            if node.name in then
            and not np.array_equal(then[str(node.name)].values, node.attr.default, equal_nan=True)
        }

    def has_other_labels(self, model: Model, node: Node) -> bool:
        """Return whether a variable's labels in the model differ from those in the trace."""
        for dim in model.named_vars_to_dims.get(str(node.name), ()):
            now, then = model.coords.get(str(dim)), self.draws.variables.get(dim)
            if now is not None and then is not None and not np.array_equal(now.array, then.values):
                return True
        return False

    def unflattened(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Give rows the trace's leading axes."""
        return {name: x.reshape(self.shape + x.shape[1:]) for name, x in arrays.items()}

    def labelled(self, model: Model, arrays: Mapping[str, Array]) -> Any:
        """Return rows as a dataset, with the trace's labels for chains and draws."""
        own = {dim: self.draws.indexes[dim] for dim in self.dims if dim in self.draws.indexes}
        return dataset(
            self.unflattened(arrays), self.dims, model.named_vars_to_dims, model.coords | own
        )
