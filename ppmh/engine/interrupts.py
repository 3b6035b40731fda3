"""Ctrl-C: stop at once, but only at a place from which the run could go on."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from ppmh.compiler.machine import Calls
from ppmh.engine.chains import Chains


def _is_in_callback(frame: FrameType | None) -> bool:
    """Whether this runs inside `Calls`, which catches an exception before compiled code sees it."""
    while frame and (frame := frame.f_back):
        if frame.f_code is Calls.__call__.__code__:
            return True
    return False


@contextmanager
def stopping_cleanly(chains: Chains) -> Iterator[None]:
    """Delay KeyboardInterrupt until the chains are at rest. A second Ctrl-C does not wait."""

    def handle(_: int, frame: FrameType | None) -> None:
        insists = chains.interrupted
        chains.interrupt()
        if insists or chains.at_rest or _is_in_callback(frame):
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # only the main thread gets signals, and a program's own handler stays
        return
    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
