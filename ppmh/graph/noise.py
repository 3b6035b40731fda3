"""Random numbers as pure functions of a key, so that a whole transition is one expression.

A stream is SplitMix64 (Steele, Lea and Flood, 2014): its i-th word is `scramble(key + i GAMMA)`.
No generator state exists, so draws depend neither on threads nor on where a run was cut.
"""

import math
import threading
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppmh.graph import elementwise as ew
from ppmh.graph.control import KEY, Callback, call
from ppmh.graph.data import FLOAT, INT, Array, Shape
from ppmh.graph.node import Node, as_node
from ppmh.graph.traverse import inputs_of
from ppmh.graph.views import as_shape, common_shape

GAMMA = 0x9E3779B97F4A7C15 - 2**64
SCRAMBLE_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def _scramble(words: Array) -> Array:
    bits = np.asarray(words).astype(np.uint64)
    for shift, factor in SCRAMBLE_ROUNDS:
        bits = np.multiply(bits ^ (bits >> np.uint64(shift)), np.uint64(factor))
    return bits.astype(INT)


def _unit_interval(words: Array) -> Array:
    return ((np.asarray(words).astype(np.uint64) >> np.uint64(12)) + 0.5) * 2.0**-52


scramble = ew.Elementwise("scramble", _scramble, "bits", ew.flat)
unit_interval = ew.Elementwise("unit_interval", _unit_interval, "scale", ew.flat)  # never 0 or 1
# The sine on [-π/2, π/2] needs no range reduction, so it compiles to one polynomial.
small_sine = ew.Elementwise("small_sine", np.sin, "real", lambda g, _, x: g * ew.cos(x))

_local = threading.local()


def keyed_generator(key: int) -> np.random.Generator:
    """Return this thread's NumPy generator, restarted from a key. It lasts until the next call."""
    if not hasattr(_local, "generator"):
        _local.generator = np.random.Generator(np.random.Philox(0))
        # A state is set in half the time from lists as from arrays.
        words = {"counter": [0] * 4, "key": [0, 0]}
        _local.state = _local.generator.bit_generator.state | {"state": words, "buffer": [0] * 4}
    _local.state["state"]["key"][0] = int(key) % 2**64
    _local.generator.bit_generator.state = _local.state
    return _local.generator


class _PythonDraw(Callback):
    def __init__(self, draw: Callable[..., Any], shape: Shape, dtype: np.dtype) -> None:
        self.draw, self.shape, self.dtype = draw, shape, dtype

    def __call__(self, *rows: Array) -> Any:
        return [self.draw(keyed_generator(key), *row) for key, *row in zip(*rows, strict=True)]


class Noise:
    """The methods of a NumPy generator, returning expressions. Each call is a fresh draw.

    Inside a loop, draw from `fork(index)`, or every pass gets the same numbers.
    """

    def __init__(self, key: Node, common: "Noise | None" = None) -> None:
        self._key, self._common = key, common
        self._used = 0

    def key(self) -> Node:
        """Return the key of a stream that nothing else uses."""
        self._used += 1
        offset = (self._used * GAMMA + 2**63) % 2**64 - 2**63
        return scramble(self._key + offset)

    def fork(self, index: Any) -> "Noise":
        """Return an independent source for each value of an integer expression."""
        common = self._common and self._common.fork(index)
        return Noise(scramble(self.key() + as_node(index) * GAMMA), common)

    def common(self) -> "Noise":
        """Return a source that gives all chains the same numbers, as a loop's count needs."""
        if self._common is None:
            raise ValueError("This noise has no part that chains share.")
        return self._common

    def python(
        self, draw: Callable[..., Any], *arguments: Any, shape: Shape, dtype: np.dtype = FLOAT
    ) -> Node:
        """Draw by calling `draw(rng, *arguments)` with a NumPy generator, chain by chain."""
        return call(_PythonDraw(draw, shape, dtype), self.key(), *arguments)

    def random(self, size: Any = None) -> Node:
        shape = _size(size)
        offsets = np.arange(math.prod(shape), dtype=INT).reshape(shape)
        return unit_interval(scramble(self.key() + np.multiply(offsets, GAMMA)))

    def standard_normal(self, size: Any = None) -> Node:
        radius = ew.sqrt(-2 * ew.log(self.random(size)))  # Box and Muller (1958)
        return radius * small_sine(math.pi * (self.random(size) - 0.5))

    def standard_exponential(self, size: Any = None) -> Node:
        return -ew.log(self.random(size))

    def standard_gamma(self, shape: Any, size: Any = None) -> Node:
        return ew.gammaincinv(shape, self.random(_size(size, shape)))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Node:
        return low + ew.subtract(high, low) * self.random(_size(size, low, high))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Node:
        return loc + scale * self.standard_normal(_size(size, loc, scale))

    def integers(self, low: Any, high: Any, size: Any = None) -> Node:
        offset = ew.floor(ew.subtract(high, low) * self.random(_size(size, low, high)))
        return low + ew.cast(offset, INT)


def own_key(inputs: Sequence[Node]) -> Node:
    """Return a key that no other box has: a product of estimates is biased if they share noise.

    Boxes are numbered by the first variable that they use, so a model built again gets the same.
    """
    first = next((node for node in inputs_of(inputs) if node is not KEY), KEY).attr
    number = first.noisy_boxes = getattr(first, "noisy_boxes", 0) + 1  # copied with the model
    return Noise(KEY).fork(zlib.crc32(first.name.encode()) + (number << 32)).key()


def _size(size: Any, *parameters: Any) -> Shape:
    return common_shape(*(as_node(p).shape for p in parameters)) if size is None else as_shape(size)
