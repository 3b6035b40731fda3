"""Refuses negative codes in a PyMC model's index arrays, as ppmh does in its own models."""

import contextlib
from typing import Any

from pytensor.graph.basic import Constant
from pytensor.graph.traversal import applys_between

from ppmh.graph.indexing import is_selection, refuse_negative_codes
from ppmh.pymc.expressions import REFUSALS, Expressions

_LOOKUPS = ("AdvancedSubtensor", "AdvancedSubtensor1", "Index")


def _is_written_out(index: Any, table: Any) -> bool:
    """PyTensor makes a constant of a list, and may not know a length, which is then at least 2."""
    length = max([2, *filter(None, table.type.shape)])
    return isinstance(index, Constant) and is_selection(index.data.size, length)


def check_codes(source: Any) -> None:
    """Raise for a negative code, which the fallback to PyTensor would take from the end."""
    known, codes = Expressions({}, {}), []
    for apply in applys_between(
        [], [*source.basic_RVs, *source.potentials, *source.deterministics]
    ):
        if type(apply.op).__name__ in _LOOKUPS:
            for index in apply.inputs[1:]:
                if getattr(index.type, "ndim", 0) and not _is_written_out(index, apply.inputs[0]):
                    with contextlib.suppress(*REFUSALS):  # an index that is unknown
                        codes.append((known[index], apply.inputs[0].name or "an array"))
    for index, name in codes:
        refuse_negative_codes(index, name)
