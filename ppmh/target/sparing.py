"""Spares a move the calls of black boxes whose inputs it has left as they were."""

from ppmh import math as m
from ppmh.black_boxes.rows import called_again, inputs_by_row, rows_of
from ppmh.graph import as_node
from ppmh.target.point import Point


def sparing(before: Point, after: Point) -> Point:
    """Return `after`, where boxes and rows of boxes with the same inputs keep their values."""
    target = before.target
    if len(target.boxes) < 2 and not any(map(rows_of, target.boxes)):
        return after
    changed = target.mask(after.moved_from(before))
    for box in target.boxes:
        if target.mask([box]) & changed:
            wanted = as_node(False)
            for node, is_split in inputs_by_row(box):
                wanted |= m.any(after[node] != before[node], tuple(range(is_split, node.ndim)))
            needed, *arguments = (after[node] for node in box.inputs)
            wanted = m.broadcast_to(wanted & needed, rows_of(box))
            after = after.given({box: called_again(box, arguments, wanted, before[box])})
    return after
