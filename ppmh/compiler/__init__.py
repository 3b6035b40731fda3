"""From graph to machine code, with chains as SIMD lanes. It knows nothing of probability."""

from ppmh.compiler.machine import Function, Machine
from ppmh.compiler.program import Entry, Program, lane_width

__all__ = ["Entry", "Function", "Machine", "Program", "lane_width"]
