"""Families whose event's lengths come from `shape`, `dims` or the data, not from parameters."""

import copy
from typing import Any, Self

import numpy as np

from ppmh.distributions.base import Distribution, Registry
from ppmh.graph import Shape
from ppmh.graph.replay import present_shape


class Sized(Distribution):
    """`configure` calls `set_lengths`, with None for lengths that its arguments leave open."""

    outline: tuple[int | None, ...] = ()  # what is known of the shape before `configure`
    lengths: Shape = ()
    is_stretchy = False  # whether the lengths follow the data, since no argument fixed them

    @classmethod
    def add_to(cls, model: Registry, name: str, options: Any, /, *args: Any, **kwargs: Any) -> Any:
        shape, size = kwargs.pop("shape", None), kwargs.pop("size", None)

        def make() -> Distribution:
            self = object.__new__(cls)
            if options.get("observed") is not None:
                self.outline = np.shape(options["observed"])
            elif options.get("dims") is not None:
                self.outline = model.dim_lengths(options["dims"])
            return self.built(args, kwargs, shape, size)

        return model.add_variable(name, make, **options)

    def built(self, args: Any, kwargs: dict[str, Any], shape: Any, size: Any) -> Self:
        if shape is not None:
            self.outline = present_shape(shape)
        return super().built(args, kwargs, shape, size)

    def set_lengths(self, given: tuple[int | None, ...], argument: str) -> None:
        """Fix the event's shape. `argument` is the family's own way to give it."""
        outline = ((None,) * len(given) + self.outline)[len(self.outline) :]
        found = [
            own if own is not None else other for own, other in zip(given, outline, strict=True)
        ]
        if None in found:
            raise ValueError(
                f"{type(self).__name__} needs a length. Give shape, dims or {argument}."
            )
        self.lengths, self.is_stretchy = present_shape(found), None in given
        self.check_lengths()

    def check_lengths(self) -> None:
        """Raise if the event is too short for this family."""
        if min(self.lengths, default=1) < 1:
            raise ValueError(f"{type(self).__name__} cannot have the shape {self.lengths}.")

    def stretched(self, shape: Shape) -> Shape:
        """Return the event's shape within a new whole shape."""
        return shape[len(shape) - len(self.lengths) :]

    @property
    def event_shape(self) -> Shape:
        return self.lengths

    def with_shape(self, shape: Any, declared: bool = True) -> Self:
        resized, shape = copy.copy(self), present_shape(shape)
        if self.is_stretchy and len(shape) >= len(self.lengths):
            resized.lengths = self.stretched(shape)
            resized.check_lengths()
        return Distribution.with_shape(resized, shape, declared)
