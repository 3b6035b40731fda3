"""PyTensor's `Scan` as ppmh's `scan`."""

from collections.abc import Callable, Sequence
from typing import Any

from ppmh import math as m
from ppmh.graph import Node, scan


def is_plain(op: Any) -> bool:
    """Whether a `Scan` takes a known number of steps, and is not the gradient of another."""
    return not (op.info.as_while or op.info.mit_mot_in_slices)


def _first_values(buffer: Any, depth: int, known: Any) -> Node:
    """PyTensor writes a state's first values into an empty array that has room for all."""
    apply = buffer.owner
    if apply and type(apply.op).__name__ == "IncSubtensor" and apply.op.set_instead_of_inc:
        blank, written = apply.inputs[0].owner, known[apply.inputs[1]]
        is_empty = blank and type(blank.op).__name__ == "AllocEmpty"
        if is_empty and written.shape == (depth, *known[buffer].shape[1:]):
            return written
    return known[buffer][:depth]


def translate_scan(
    apply: Any, known: Any, inner: Callable[[Sequence[Any]], list[Node]]
) -> list[Node]:
    """Return a `Scan`'s outputs. `inner` translates its inner graph, given that graph's inputs."""
    op, inputs = apply.op, [known[x] for x in apply.inputs]
    steps, taps = int(inputs[0]), [*op.info.mit_sot_in_slices, *op.info.sit_sot_in_slices]
    buffers = [*op.outer_mitsot(apply.inputs), *op.outer_sitsot(apply.inputs)]
    firsts = [_first_values(x, -min(own), known) for x, own in zip(buffers, taps, strict=True)]
    traced = len(taps) + op.info.n_nit_sot

    def step(state: Any, items: Any) -> tuple[Any, Any]:
        windows, untraced = state
        past = [window[tap] for window, own in zip(windows, taps, strict=True) for tap in own]
        new = inner([*items, *past, *untraced, *op.outer_non_seqs(inputs)])
        moved = tuple((*window[1:], x) for window, x in zip(windows, new, strict=False))
        return (moved, tuple(new[traced:])), tuple(new[:traced])

    start = tuple(map(tuple, firsts)), tuple(op.outer_untraced_sit_sot(inputs))
    series = tuple(x[:steps] for x in op.outer_seqs(inputs))
    (_, lasts), outputs = scan(step, start, series, steps)
    wholes = [*map(m.concatenate, zip(firsts, outputs, strict=False)), *outputs[len(taps) :]]
    # PyTensor's rewrites shorten a result of which only the end is read.
    lengths = [*(len(known[x]) for x in buffers), *map(int, op.outer_nitsot(inputs))]
    if any(length > len(x) for x, length in zip(wholes, lengths, strict=True)):
        raise ValueError("The scan leaves part of a result unwritten.")
    return [*(x[len(x) - length :] for x, length in zip(wholes, lengths, strict=True)), *lasts]
