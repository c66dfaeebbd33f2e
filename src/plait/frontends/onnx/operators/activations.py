"""Activation functions, and the softmax family."""

from collections.abc import Callable, Sequence

from plait.frontends.onnx.registry import OnnxCall, Operators, choose
from plait.ir.sizes import product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites import activations
from plait.ops.composites.reductions import arg_reduce
from plait.ops.composites.tracer import Tracer, where

operators = Operators()

operators.add("HardSwish", 14)(activations.hard_swish)
operators.add("Mish", 18)(activations.mish)
operators.add("Relu", 6)(activations.relu)
operators.add("Softplus", 1)(activations.softplus)
operators.add("Softsign", 1)(activations.softsign)
operators.add("Sigmoid", 6)(lambda x: x.apply(ew.LOGISTIC))
operators.add("Tanh", 6)(lambda x: x.apply(ew.TANH))
operators.add("Celu", 12)(lambda x, alpha=1.0: activations.celu(x, alpha))
operators.add("Elu", 6)(lambda x, alpha=1.0: activations.elu(x, alpha))
operators.add("LeakyRelu", 6)(lambda x, alpha=0.01: activations.leaky_relu(x, alpha))
operators.add("PRelu", 7)(lambda x, slope: activations.leaky_relu(x, slope.broadcast(x.shape)))
operators.add("Swish", 24)(lambda x, alpha=1.0: activations.swish(x, alpha))
operators.add("ThresholdedRelu", 10)(lambda x, alpha=1.0: where(x > alpha, x, 0))


@operators.add("HardSigmoid", 6)
def _hard_sigmoid(x: Tracer, *, alpha: float = 0.2, beta: float = 0.5) -> Tracer:
    return activations.hard_sigmoid(x, alpha, beta)


@operators.add("Selu", 6)
def _selu(
    x: Tracer, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tracer:
    return activations.elu(x, alpha, gamma)


@operators.add("Gelu", 20)
def _gelu(x: Tracer, *, approximate: str = "none") -> Tracer:
    forms = {"none": activations.gelu, "tanh": activations.gelu_by_tanh}
    return choose("approximate", approximate, forms)(x)


@operators.add("Shrink", 9)
def _shrink(x: Tracer, *, bias: float = 0.0, lambd: float = 0.5) -> Tracer:
    y = x if x.dtype.is_float else x.cast(DType.FLOAT64)
    return where(y < -lambd, y + bias, where(y > lambd, y - bias, 0)).cast(x.dtype)


def _hardmax(x: Tracer, axes: Sequence[int]) -> Tracer:
    first, end = axes[0], axes[-1] + 1
    rows = x.reshape((*x.shape[:first], product(x.shape[first:end]), *x.shape[end:]))
    positions = x.composer.iota(rows.shape[first]).along(first, rows.rank)
    return positions.equals(arg_reduce(ew.MAXIMUM, rows, first)).cast(x.dtype).reshape(x.shape)


def _over_rows(name: str, function: Callable[[Tracer, Sequence[int]], Tracer]) -> None:
    @operators.add(name, 1)
    def translate(call: OnnxCall, x: Tracer, *, axis: int | None = None) -> Tracer:
        if call.opset >= 13:
            return function(x, [x.axis(-1 if axis is None else axis)])
        # Before opset 13, a row is all the axes from `axis` on.
        return function(x, range(x.axis(1 if axis is None else axis), x.rank))


_over_rows("Hardmax", _hardmax)
_over_rows("LogSoftmax", activations.log_softmax)
_over_rows("Softmax", activations.softmax)
