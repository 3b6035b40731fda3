"""Parts of a graph that PyTensor computes, with PyTensor's gradient."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_with_checks
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import clone_replace

from ppmh import math as m
from ppmh.graph import FLOAT, Array, Callback, Node, Shape, call
from ppmh.graph.data import standard_dtype

_flags_lock = threading.RLock()  # PyTensor's flags belong to the whole process


@contextmanager
def interpreted() -> Iterator[None]:
    """Make PyTensor evaluate with NumPy. For a few calls, its compilers only cost seconds."""
    flags = pytensor.config.change_flags(mode="FAST_COMPILE", cxx="")
    with _flags_lock, flags, np.errstate(all="ignore"):
        yield


def function_of(inputs: Sequence[Any], outputs: Sequence[Any], mode: str | None = None) -> Any:
    """Compile as PyMC does, so that invalid parameters give -inf."""
    return compile_with_checks(
        list(inputs), list(outputs), mode=mode, on_unused_input="ignore", allow_input_downcast=True
    )


class _Rows(Callback):
    """One output of a PyTensor graph, for each row. It is compiled on the first call."""

    def __init__(self, inputs: Sequence[Any], output: Any, shape: Shape, mode: str | None) -> None:
        self.inputs, self.output, self.mode = list(inputs), output, mode
        self.shape, self.dtype = shape, standard_dtype(output.dtype)

    @functools.cached_property
    def function(self) -> Callable[..., list[Array]]:
        with (
            _flags_lock,
            pytensor.config.change_flags(cxx="" if self.mode else pytensor.config.cxx),
        ):
            return function_of(self.inputs, [self.output], self.mode)

    def one(self, *values: Any) -> Array:
        with np.errstate(all="ignore"):
            return np.array(self.function(*values)[0])

    def __call__(self, *rows: Array) -> Any:
        return [self.one(*row) for row in zip(*rows, strict=True)]


class PyTensorBox(_Rows):
    """A black box whose pullback is PyTensor's, so that no Jacobian is ever built."""

    noisy = False

    def __init__(self, inputs: Sequence[Any], output: Any, shape: Shape, mode: str | None) -> None:
        fresh = [source.type() for source in inputs]
        output = clone_replace(output, dict(zip(inputs, fresh, strict=True)))
        super().__init__(fresh, output, shape, mode)
        self._backward: dict[tuple[Shape, ...], _Rows] = {}

    @functools.cached_property
    def _slopes(self) -> tuple[Any, Any] | None:
        """A cotangent of the output and those of all real inputs, end to end, if there are any."""
        real = [x for x in self.inputs if standard_dtype(x.dtype) == FLOAT]
        if not real or self.dtype != FLOAT:
            return None
        cotangent = self.output.type()
        with interpreted():
            total = rewrite_pregrad((self.output * cotangent).sum())
        try:
            slopes: Any = pytensor.grad(total, real, disconnected_inputs="ignore")
        except (NotImplementedError, NullTypeGradError, AttributeError):  # the ways to have none
            return None
        return cotangent, pt.concatenate([pt.as_tensor(slope).ravel() for slope in slopes])

    @property
    def has_gradient(self) -> bool:
        return self._slopes is not None

    def pullback(self, node: Node, cotangent: Node, position: int) -> Node | None:
        if self._slopes is None:
            return None
        needed, *arguments = node.inputs
        sizes = [x.size if x.dtype == FLOAT else 0 for x in arguments]
        key = tuple(x.shape for x in arguments)
        if key not in self._backward:  # all inputs share one call
            given, slopes = self._slopes
            self._backward[key] = _Rows([given, *self.inputs], slopes, (sum(sizes),), self.mode)
        needed &= m.isfinite(node).all()
        cotangent = m.broadcast_to(cotangent, node.shape)
        slopes = call(self._backward[key], cotangent, *arguments, needed=needed)
        start = sum(sizes[:position])
        return slopes[start : start + sizes[position]].reshape(arguments[position].shape)
