"""Looks up what depends on a coordinate, so that a step need not scan the whole model."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


def set_bits(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit


class Dependents(Generic[T]):
    """Items, each with the mask of the coordinates that it depends on."""

    def __init__(self, items: Iterable[tuple[T, int]] = ()) -> None:
        self._items: list[T] = []
        self._numbers: dict[int, list[int]] = defaultdict(list)
        for item, mask in items:
            self.add(item, mask)

    def add(self, item: T, mask: int) -> None:
        for bit in set_bits(mask):
            self._numbers[bit].append(len(self._items))
        self._items.append(item)

    def of(self, mask: int) -> list[T]:
        """Return the items that depend on any of these coordinates, in the order added."""
        numbers = {number for bit in set_bits(mask) for number in self._numbers[bit]}
        return [self._items[number] for number in sorted(numbers)]
