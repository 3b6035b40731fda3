"""Refuses a result that cannot fit in memory, before any time is spent on it."""

import os
import sys
from pathlib import Path

_ALWAYS_FITS = 1 << 26  # bytes; looking would cost a small run more than its sampling
_LARGEST_AUTOMATIC = 100e6  # bytes
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_limit() -> float:
    """Return the bytes that this process could hold: the machine's, its container's or its own."""
    if sys.platform == "win32":
        return float("inf")  # it refuses a large array by itself, at once
    import resource

    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    limits += [int(text) for text in texts if text.isdigit()]
    return min(limit for limit in limits if limit > 0)


def fits(size: float) -> bool:
    """Whether a result of this many bytes leaves the process some room to work."""
    return size < _ALWAYS_FITS or size < 0.9 * memory_limit()


def is_too_large(elements: float) -> bool:
    """Whether this many numbers are too many to store for a variable that nobody asked for."""
    return 8 * elements > _LARGEST_AUTOMATIC


def require_room(sizes: dict[str, int], chains: int, rows: int) -> None:
    """Raise unless that many draws of variables of these sizes, and their statistics, fit."""
    size = 8 * chains * rows * (sum(sizes.values()) + 2)
    if not fits(size):
        largest = max(sizes, key=sizes.__getitem__)
        raise MemoryError(
            f"{chains} chains of {rows} draws need {size / 1e9:,.1f} GB of memory, but there is "
            f"only {memory_limit() / 1e9:,.1f} GB. Keep fewer `draws` and raise `thin`, or store "
            f"fewer variables with `var_names`; the largest is {largest!r}, of size "
            f"{sizes[largest]}."
        )
