"""A warm-up is a generator: it asks for iterations, and is sent what the chains did in them."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ppmh.graph import Array, Node

Window = dict[str, Array]  # what a proposal watches, shaped (chain, iteration, ...)
Schedule = Generator[int, Window, None]


class Tuner(Protocol):
    """A run during warm-up. `tuner[node]` gets or sets a setting or a coordinate."""

    chains: int
    remaining: int | None  # iterations left if the user fixed `tune`
    rng: np.random.Generator
    rung: int  # 0 unless these chains are tempered
    may_recentre: bool  # false while other rungs rely on what the coordinates mean

    def __getitem__(self, node: Node) -> Array: ...

    def __setitem__(self, node: Node, value: Any) -> None: ...

    def refresh(self, probes: Sequence[Node] = ()) -> list[Array]:
        """Update cached values after coordinates were set, and return some declared probes."""


def interleave(warm_ups: Mapping[str, Schedule]) -> Schedule:
    """Run warm-ups side by side. Each sees the entries of a window that start with its key."""
    due = {key: wanted for key, each in warm_ups.items() if (wanted := next(each, None))}
    pieces: dict[str, list[Window]] = {key: [] for key in due}
    try:
        while due:
            asked = min(due.values())
            window = yield asked
            length = next(iter(window.values())).shape[1]
            for key in list(due):
                own = {k.removeprefix(key): v for k, v in window.items() if k.startswith(key)}
                pieces[key].append(own)
                due[key] -= length
                if due[key] and length == asked:
                    continue
                if len(pieces[key]) > 1:
                    own = {k: np.concatenate([p[k] for p in pieces[key]], axis=1) for k in own}
                pieces[key] = []
                try:
                    due[key] = warm_ups[key].send(own)
                except StopIteration:
                    del due[key]
    finally:
        for each in warm_ups.values():
            each.close()
