"""How a run says that the user's code went wrong, or that we cannot go on.

A fault is a `cause` with details. The sandbox names causes; the worker's rules decide which diagnosis each one is.
"""

from __future__ import annotations

import dis
import os
from typing import Any, NoReturn, TypeVar

from opdoctor.sandbox import journal, program

E = TypeVar("E", bound=BaseException)

_OUR_FOLDER = os.path.dirname(__file__)
_FAULT = "_opdoctor_fault"
_RAISE = dis.opmap["RAISE_VARARGS"]


class NotEmulated(BaseException):
    """The real framework has this and we do not. Not an Exception, so that `except Exception` cannot run past it."""


class LoopStopped(BaseException):
    """A loop of backward passes has used up its budget of work."""


def not_emulated(what: str, *, argument: str | None = None, compiled: bool = False) -> NoReturn:
    """`what` is an API name. `compiled` marks native kernels, which no wider engine would ever run."""
    journal.note("not-emulated", what=what, argument=argument, compiled=compiled, line=program.current_line())
    raise NotEmulated(f"opdoctor does not emulate {what}" + (f" with {argument}" if argument else ""))


def silent_fault(cause: str, **details: Any) -> None:
    """Report a fault that the real framework lets pass without a word."""
    journal.note("fault", **{"cause": cause, "line": program.current_line(), **details})


def with_fault(error: E, cause: str, **details: Any) -> E:
    """Attach the fault to the exception that the real framework raises. It counts only if the program dies of it."""
    setattr(error, _FAULT, {"cause": cause, "line": program.current_line(), **details})
    return error


def fault_of(error: BaseException | None) -> dict[str, Any] | None:
    """The fault behind `error`, or behind an exception that it was raised `from`."""
    while error is not None and not hasattr(error, _FAULT):
        error = error.__cause__
    return getattr(error, _FAULT, None)


def is_our_accident(error: BaseException) -> bool:
    """Whether `error` is our own code stumbling, as opposed to the user's code failing or ours refusing on purpose."""
    if isinstance(error, (MemoryError, RecursionError, StopIteration)) or not isinstance(error, Exception):
        return False
    if fault_of(error) is not None:
        return False
    stumbled = False
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        if code.co_filename == program.FILENAME:
            stumbled = False
        elif code.co_filename.startswith(_OUR_FOLDER):
            stumbled = code.co_code[entry.tb_lasti] != _RAISE
        entry = entry.tb_next
    return stumbled
