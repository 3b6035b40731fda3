"""Looks up what depends on a coordinate, so that a step need not scan the whole model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ppmh.graph import Node

if TYPE_CHECKING:
    from ppmh.target.target import Target


def set_bits(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask.bit_length() - 1)
        mask ^= 1 << bit


class Dependents:
    """The terms, and the boxes and cached values (`kept`), that each coordinate changes."""

    def __init__(self, target: Target) -> None:
        self.bits = {node: bit for bit, node in enumerate(target.coordinates)}
        self.kept = {*target.boxes, *target.cached}
        self._kept = [*target.boxes, *target.cached]
        self._kept_numbers = self._by_bit(target, self._kept)
        self._term_numbers = self._by_bit(target, [term.total for term in target.terms])

    def _by_bit(self, target: Target, nodes: Sequence[Node]) -> list[list[int]]:
        numbers: list[list[int]] = [[] for _ in self.bits]
        for number, node in enumerate(nodes):
            for bit in set_bits(target.mask([node])):
                numbers[bit].append(number)
        return numbers

    def terms_of(self, mask: int) -> list[int]:
        """Return the numbers of the terms that depend on any of these coordinates, in order."""
        return sorted({n for bit in set_bits(mask) for n in self._term_numbers[bit]})

    def kept_of(self, mask: int) -> list[Node]:
        return [self._kept[n] for bit in set_bits(mask) for n in self._kept_numbers[bit]]
