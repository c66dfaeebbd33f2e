"""Values typed on the command line: JSON, or Python's spelling of the same."""

import ast
import json
import math
from contextlib import suppress
from decimal import Decimal

from plait.api.inputs import is_float
from plait.cli.terminal import UsageError
from plait.frontends.spec import TensorSpec

_MAX_DIGITS = 20  # of a 64-bit integer


def parse_literal(text: str, spec: TensorSpec) -> object:
    """A number for an integer dtype never passes through a float, which might round it."""

    def refusal(number: str) -> UsageError:
        return UsageError(
            f"input {spec.name!r} holds {number[:60]}, which is not a valid {spec.dtype}"
        )

    def real(number: str) -> float:
        if math.isinf(value := float(number)):
            raise refusal(number)
        return value

    def whole(number: str) -> int:
        value = Decimal(number)
        if value and (value.adjusted() >= _MAX_DIGITS or value != value.to_integral_value()):
            raise refusal(number)
        return int(value)

    def integer(number: str) -> float:
        return -0.0 if number == "-0" else int(number)

    try:
        return json.loads(
            text, parse_float=real if is_float(spec.dtype) else whole, parse_int=integer
        )
    except (ArithmeticError, ValueError, RecursionError) as error:
        with suppress(MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
            return ast.literal_eval(text)  # Python's spellings, such as .5 and True; runs nothing
        raise UsageError(
            f"input {spec.name!r} takes a .npy file, a .pb file or a JSON literal such as 0.5, "
            f"true or '[[1, 2], [3, 4]]'; got {text[:60]!r} ({error})"
        ) from None
