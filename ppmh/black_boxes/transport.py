"""How a black box travels to another process, and how its results and exceptions come back."""

import functools
import io
import os
import pickle
import sys
import sysconfig
import threading
import traceback
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from ppmh._threads import result_of, single_threaded
from ppmh.black_boxes.box import BoxCall

Token = tuple[str, int]  # a run, and one of its boxes
_RUNS_KEPT = 3  # an executor's workers outlive a run, and cannot be told that it has ended
held: OrderedDict[str, dict[int, BoxCall]] = OrderedDict()  # the boxes that this process has
_pickling = threading.Lock()
_TRACEBACK = "_worker_traceback"  # an attribute, since pickling drops the traceback itself


def _own_module(function: Any) -> ModuleType | None:
    """Return the module that defines a function, unless it is an installed library."""
    while isinstance(function, functools.partial):
        function = function.func
    module = sys.modules.get(getattr(function, "__module__", ""))
    path = Path(getattr(module, "__file__", None) or "")
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    standard = path.is_relative_to(sysconfig.get_path("stdlib"))
    return module if path.suffix == ".py" and not installed and not standard else None


def _located(build: Callable[..., CodeType], arguments: Any, filename: str) -> CodeType:
    return build(*arguments).replace(co_filename=filename)


def _dumps(box: BoxCall) -> bytes:
    """Pickle as cloudpickle does, but keep the file names that a traceback needs."""
    from cloudpickle import Pickler

    class KeepingFileNames(Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, CodeType):
                return _located, (*self.dispatch_table[CodeType](part), part.co_filename)
            return super().reducer_override(part)

    KeepingFileNames(file := io.BytesIO()).dump(box)
    return file.getvalue()


def pack(box: BoxCall) -> bytes:
    """Pickle a box with the globals that it uses, as they are now.

    Importing the user's module afresh would lose what was assigned since, and a cluster may not
    have it. It is imported only if its globals cannot be pickled, such as a library's handle.
    """
    import cloudpickle

    with _pickling:
        module = _own_module(box.function)
        if module and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            try:
                return _dumps(box)
            except Exception:
                pass
            finally:
                cloudpickle.unregister_pickle_by_value(module)
        return _dumps(box)


class WorkerTraceback(Exception):
    """Shows, as an exception's cause, where it was raised in another process."""


@dataclass
class Failure:
    """An exception as a value. Raised in a worker, KeyboardInterrupt would end that process."""

    error: BaseException
    loading: bool = False  # whether the box could not be unpickled, and so never ran

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        error = self.error
        text = "".join(traceback.format_exception(error))
        try:
            pickled = cloudpickle.dumps(error)
            pickle.loads(pickled)
        except Exception:  # such as a class whose constructor takes other arguments than `args`
            pickled = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
        return _arrived, (pickled, text, getattr(error, "__notes__", []), self.loading)


def _arrived(pickled: bytes, text: str, notes: list[str], loading: bool) -> Failure:
    error = pickle.loads(pickled)
    error.__cause__, error.__notes__ = WorkerTraceback(f"\n{text}"), notes
    return Failure(error, loading)


class Missing:
    """A worker's answer when it does not have the box."""


def work(token: Token, packed: bytes | None, task: Callable[..., Any], *arguments: Any) -> Any:
    """Return `task(box, *arguments)`, a `Failure`, or `Missing` to ask for the box."""
    run, number = token
    box = held.get(run, {}).get(number)
    try:
        if box is None:
            if packed is None:
                return Missing()
            box = held.setdefault(run, {})[number] = pickle.loads(packed)
            while len(held) > _RUNS_KEPT:
                held.popitem(last=False)
        return task(box, *arguments)
    except BaseException as error:
        return Failure(error, loading=box is None)


class TaskFailed(Exception):
    """Carries, through an executor, the `Failure` of an exception that pickling would spoil."""


def executor_task(nonce: str, sender: int, *arguments: Any) -> Any:
    """Do `work` for process `sender`, raising the box's exception so that the executor can retry.

    The nonce makes each task unique. Dask runs equal tasks once, which would reuse a noisy result.
    """
    with single_threaded():
        answer = work(*arguments)
    if not (isinstance(answer, Failure) and isinstance(error := answer.error, Exception)):
        return answer
    if os.getpid() != sender:
        vars(error)[_TRACEBACK] = "".join(traceback.format_exception(error))
        try:
            vars(pickle.loads(pickle.dumps(error)))[_TRACEBACK]
        except Exception:
            raise TaskFailed(answer) from None
    raise error


def task_result(future: Future[Any]) -> Any:
    """Return the result of an `executor_task`, or raise its exception with its traceback."""
    try:
        answer = result_of(future)
    except Exception as error:
        answer = error.args[0] if isinstance(error, TaskFailed) else Failure(error)
        if text := vars(answer.error).pop(_TRACEBACK, None):
            answer.error.__cause__ = WorkerTraceback(f"\n{text}")
    return unwrapped(answer)


def unwrapped(answer: Any) -> Any:
    """Return a worker's result, or raise its exception."""
    if isinstance(answer, Failure):
        raise answer.error
    return answer
