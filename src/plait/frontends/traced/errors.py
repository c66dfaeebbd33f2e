"""Tells the errors of the traced program from those of the compiler.

Tracing can fail in three ways. The program would raise at this point, so the error is compiled in.
It uses something unsupported, which is a `CompileError`. Or the compiler has a bug. A built-in
error is the program's only if a rule of a front end raised it on purpose, or if it came out of
`evaluated`.
"""

import dis
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from plait.ir.assumptions import ShapeError

_R = TypeVar("_R")

BUILT_IN = (ArithmeticError, AttributeError, LookupError, NameError, TypeError, ValueError)

_RULES = ("plait.frontends.", "plait.ops.composites.")
_RAISE = dis.opmap["RAISE_VARARGS"]


def evaluated(function: Callable[..., _R], /, *args: Any, **kwargs: Any) -> _R:
    """Evaluates one of the program's calls on constants. An error is then the program's own."""
    try:
        return function(*args, **kwargs)
    except BUILT_IN as error:
        raise error.with_traceback(None) from None


def is_program_error(error: Exception) -> bool:
    if isinstance(error, ShapeError | np.exceptions.AxisError):
        return True
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not (last and isinstance(error, BUILT_IN)):
        return False
    frame = last.tb_frame
    is_on_purpose = frame.f_code.co_code[last.tb_lasti] == _RAISE
    return is_on_purpose and frame.f_globals.get("__name__", "").startswith(_RULES)
