"""Counter-based random numbers: a function of a key and of each element's position.

The generator is SplitMix64, whose every output follows from a counter. So drawing is elementwise
work that fuses, and the number of threads cannot change a result. A key is a uint64 scalar.
"""

import math

from plait.ir.sizes import product
from plait.ir.types import DType, Shape
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, TracingBuilder, elementwise
from plait.ops.effects import Draw, NewToken

_GAMMA = 0x9E3779B97F4A7C15
_DIGITS = {DType.BFLOAT16: 8, DType.FLOAT16: 11, DType.FLOAT32: 24, DType.FLOAT64: 53}


def fresh_key(composer: TracingBuilder) -> Tracer:
    """A key that is different each time that the program comes here."""
    return composer.control(Draw(), composer.hold(NewToken()))[1]


def derive_key(key: Tracer, number: Tracer) -> Tracer:
    """For each `number`, a key that is unrelated to `key` and to the others."""
    return _mixed(_mixed(key + _GAMMA) + number.cast(DType.UINT64))


def uniform(key: Tracer, shape: Shape, dtype: DType) -> Tracer:
    """From 0, up to but without 1."""
    counts = key.composer.iota(product(shape)).cast(DType.UINT64).reshape(shape)
    digits, wide = _DIGITS[dtype], dtype is DType.FLOAT64
    whole = elementwise(ew.SHIFT_RIGHT, _mixed(key + (counts + 1) * _GAMMA), 64 - digits)
    whole = whole.cast(DType.INT64 if wide else DType.INT32).cast(dtype if wide else DType.FLOAT32)
    return (whole * 2.0**-digits).cast(dtype)


def normal(key: Tracer, shape: Shape, dtype: DType) -> Tracer:
    """With mean 0 and deviation 1, by the transform of Box and Muller."""
    wide = DType.FLOAT64 if dtype is DType.FLOAT64 else DType.FLOAT32
    radius = ((1 - uniform(key, shape, wide)).apply(ew.LOG) * -2).apply(ew.SQRT)
    angle = uniform(derive_key(key, key.like(0)), shape, wide) * math.tau
    return (radius * angle.apply(ew.COS)).cast(dtype)


def _mixed(x: Tracer) -> Tracer:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x = elementwise(ew.XOR, x, elementwise(ew.SHIFT_RIGHT, x, shift)) * factor
    return x
