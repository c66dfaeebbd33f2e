"""Operators that draw random numbers.

One that has a seed draws the same numbers in every call, though others in each pass of a loop.
One that has none draws new numbers each time.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from plait.frontends.onnx.model import OnnxGraph
from plait.frontends.onnx.registry import Ints, OnnxCall, Operators, dtype_of, scalar
from plait.ir.assumptions import ShapeError, Undecidable
from plait.ir.graph import require
from plait.ir.types import DType, Shape
from plait.ops import elementwise as ew
from plait.ops.composites import random, reductions
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer, minimum

operators = Operators()

_FLOAT, _INT32 = 1, 6  # ONNX's codes


def _key(call: OnnxCall, seed: float | None) -> Tracer:
    if seed is None:
        return random.fresh_key(call.composer)
    bits = call.composer.constant(np.float64(seed).view(np.uint64))
    return reduce(random.derive_key, call.counters, random.derive_key(bits, bits))


@operators.add("ai.plait.Keyed", 1)
def _keyed(call: OnnxCall, key: Tracer, *, body: OnnxGraph) -> list[Tracer]:
    """Runs `body`, whose operators with a seed draw other numbers for each `key`."""
    require(key.dtype is DType.UINT64, f"its key is {key}, and not a uint64")
    return call.expand_pass(body, [], scalar(key))


def _normal(key: Tracer, shape: Shape, dtype: DType, mean: float = 0, scale: float = 1) -> Tracer:
    return random.normal(key, shape, dtype).widened() * scale + mean


def _uniform(key: Tracer, shape: Shape, dtype: DType, low: float = 0, high: float = 1) -> Tracer:
    return random.uniform(key, shape, dtype).widened() * (high - low) + low


def _distribution(name: str, draw: Callable[..., Tracer]) -> None:
    def sample(
        call: OnnxCall, shape: Shape, dtype: DType, seed: float | None, **rest: float
    ) -> Tracer:
        require(dtype.is_float, f"it cannot draw {dtype}")
        return draw(_key(call, seed), shape, dtype, **rest).cast(dtype)

    @operators.add(name, 1)
    def of_shape(
        call: OnnxCall,
        *,
        shape: Ints,
        dtype: int = _FLOAT,
        seed: float | None = None,
        **attributes: float,
    ) -> Tracer:
        require(min(shape, default=0) >= 0, f"the shape {list(shape)} has a negative size")
        return sample(call, tuple(shape), dtype_of(dtype), seed, **attributes)

    @operators.add(f"{name}Like", 1)
    def like(
        call: OnnxCall, x: Tracer, *, dtype: int = 0, seed: float | None = None, **attributes: float
    ) -> Tracer:
        return sample(call, x.shape, dtype_of(dtype) if dtype else x.dtype, seed, **attributes)


_distribution("RandomNormal", _normal)
_distribution("RandomUniform", _uniform)


@operators.add("Bernoulli", 15)
def _bernoulli(call: OnnxCall, x: Tracer, *, dtype: int = 0, seed: float | None = None) -> Tracer:
    require(x.dtype.is_float, f"{x} does not hold probabilities")
    chance = x.widened()
    drawn = random.uniform(_key(call, seed), x.shape, chance.dtype) < chance
    return drawn.cast(dtype_of(dtype) if dtype else x.dtype)


@operators.add("Multinomial", 7)
def _multinomial(
    call: OnnxCall,
    x: Tracer,
    *,
    dtype: int = _INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Tracer:
    require(sample_size >= 0, f"it cannot draw {sample_size} samples")
    if x.rank != 2 or not call.assumptions.assume(x.shape[1] - 1):
        raise ShapeError(f"{x} is not a matrix with a column for each class")
    (rows, classes), logits = x.shape, x.cast(DType.FLOAT64)
    weights = (logits - reductions.reduce(ew.MAXIMUM, logits, [1])).apply(ew.EXP)
    totals = reductions.scan(ew.ADD, weights, 1).reshape((rows, 1, classes))
    points = random.uniform(_key(call, seed), (rows, sample_size, 1), DType.FLOAT64)
    passed = totals <= points * narrow(totals, 2, classes - 1, 1)
    chosen = minimum(reductions.reduce_sum(passed.cast(DType.INT64), [2]), classes - 1)
    return chosen.reshape((rows, sample_size)).cast(dtype_of(dtype))


@operators.add("Dropout", 7)
def _dropout(
    call: OnnxCall,
    x: Tracer,
    ratio: Tracer | float | None = None,
    training_mode: Tracer | None = None,
    *,
    seed: int | None = None,
) -> tuple[Tracer, Tracer]:
    if training_mode is None or _is_false(call, training_mode):
        return x, call.composer.constant(1, DType.BOOL if call.opset >= 10 else x.dtype).broadcast(
            x.shape
        )
    wide = x.widened()
    dropped = scalar(wide.like(0.5 if ratio is None else ratio)).cast(wide.dtype)
    dropped = dropped * scalar(training_mode).cast(wide.dtype)
    mask = random.uniform(_key(call, seed), x.shape, wide.dtype) >= dropped
    return (wide * mask.cast(wide.dtype) * (1 / (1 - dropped))).cast(x.dtype), mask


def _is_false(call: OnnxCall, flag: Tracer) -> bool:
    try:
        return not call.known.evaluate(scalar(flag).value, pins=False)[()]
    except Undecidable:
        return False
