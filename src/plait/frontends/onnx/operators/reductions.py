"""Reductions, and running sums and products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from plait.frontends.onnx.registry import Ints, OnnxCall, Operators
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.activations import widening
from plait.ops.composites.norms import lp_norm
from plait.ops.composites.reductions import arg_reduce, log_sum_exp, mean, reduce, reduce_sum, scan
from plait.ops.composites.shaping import squeeze
from plait.ops.composites.tracer import Tracer

_Reduction: TypeAlias = Callable[[Tracer, Sequence[int]], Tracer]

operators = Operators()


def _reduction(name: str, function: _Reduction) -> None:
    @operators.add(name, 1)
    def translate(
        call: OnnxCall,
        x: Tracer,
        axes: Tracer | Ints | None = None,
        *,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Tracer:
        chosen = x.axes(call.integers(axes or ()))
        if not chosen and not noop_with_empty_axes:
            chosen = tuple(range(x.rank))
        result = function(x, chosen)
        return result if keepdims else squeeze(result, chosen)


def _in_floats(function: _Reduction) -> _Reduction:
    """For the reductions that take integers, though their results are not whole."""

    def reduction(x: Tracer, axes: Sequence[int]) -> Tracer:
        return function(x.widened() if x.dtype.is_float else x.cast(DType.FLOAT64), axes).cast(
            x.dtype
        )

    return reduction


_reduction("ReduceL1", lambda x, axes: lp_norm(x, axes, 1))
_reduction("ReduceL2", _in_floats(lambda x, axes: lp_norm(x, axes, 2)))
_reduction("ReduceLogSum", _in_floats(lambda x, axes: reduce_sum(x, axes).apply(ew.LOG)))
_reduction("ReduceLogSumExp", _in_floats(log_sum_exp))
_reduction("ReduceMax", partial(reduce, ew.MAXIMUM))
_reduction("ReduceMean", mean)
_reduction("ReduceMin", partial(reduce, ew.MINIMUM))
_reduction("ReduceProd", partial(reduce, ew.MULTIPLY))
_reduction("ReduceSum", reduce_sum)
_reduction("ReduceSumSquare", widening(lambda x, axes: reduce_sum(x * x, axes)))


def _arg_reduction(name: str, combiner: ew.Elementwise) -> None:
    @operators.add(name, 1)
    def translate(
        x: Tracer, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tracer:
        result = arg_reduce(combiner, x, x.axis(axis), last=bool(select_last_index))
        return result if keepdims else squeeze(result, [axis])


_arg_reduction("ArgMax", ew.MAXIMUM)
_arg_reduction("ArgMin", ew.MINIMUM)


def _running(name: str, since: int, combiner: ew.Elementwise) -> None:
    @operators.add(name, since)
    def translate(
        call: OnnxCall, x: Tracer, axis: Tracer, *, exclusive: int = 0, reverse: int = 0
    ) -> Tracer:
        along = x.axis(call.integer(axis))
        y = scan(combiner, x.widened(), along, exclusive=bool(exclusive), reverse=bool(reverse))
        return y.cast(x.dtype)


_running("CumProd", 26, ew.MULTIPLY)
_running("CumSum", 11, ew.ADD)
