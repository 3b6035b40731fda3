"""Burn-in and adaptation. When it ends, the transition is fixed."""

import functools
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ppmh.graph import Array
from ppmh.proposals.base import Window, interleave
from ppmh.proposals.mixing import sweeps_per_draw
from ppmh.sampling.chains import Chains

_blas_lock = threading.Lock()


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _adapting() -> Iterator[None]:
    """BLAS threads gain nothing on these small matrices, and would spin beside the chains."""
    with _blas_lock, _blas().limit(limits=1), np.errstate(all="ignore"):
        yield


def warm_up(chains: Chains, tune: int | None) -> tuple[int, int]:
    """Run `tune` iterations, or as many as the proposals ask for.

    Return that number, and the transitions to make per draw.
    """
    plan, done = chains.plan, 0
    chains.remaining = tune
    if tune == 0:
        return 0, 1
    schedule = interleave({f"{n}/": each.warm_up(chains) for n, each in enumerate(plan.proposals)})
    with _adapting():
        wanted = next(schedule, None)
    recent: deque[Array] = deque(maxlen=1)
    while wanted is not None and chains.remaining != 0:
        length = min(wanted, chains.remaining or wanted)
        arrays = {node: chains.empty(node, length) for node in plan.watched.values()}
        chains.advance(range(length), arrays)
        done += length
        chains.remaining = None if tune is None else tune - done
        window: Window = {name: arrays[node] for name, node in plan.watched.items()}
        if plan.paced and length >= 20:
            recent.append(window["pace/position"])
        with _adapting():
            try:
                wanted = schedule.send(window)
            except StopIteration:
                wanted = None
    schedule.close()
    chains.advance(range(chains.remaining or 0), {})
    with _adapting():
        return tune or done, sweeps_per_draw(recent[0], plan.target) if recent else 1
