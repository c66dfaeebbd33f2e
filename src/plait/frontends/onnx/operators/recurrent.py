"""RNN, GRU and LSTM: their layouts, directions and activations."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

from plait.frontends.onnx.operators.activations import operators as activation_operators
from plait.frontends.onnx.registry import OnnxCall, Operators, choose
from plait.ir.assumptions import ShapeError
from plait.ir.graph import require
from plait.ir.sizes import Size
from plait.ir.types import DType
from plait.ops.composites.products import matmul
from plait.ops.composites.recurrent import (
    Activation,
    Direction,
    RecurrentCell,
    gru_cell,
    lstm_cell,
    recur_over,
    rnn_cell,
)
from plait.ops.composites.shaping import concatenate, move_axis, pick, split
from plait.ops.composites.tracer import Tracer
from plait.ops.elementwise import TANH

operators = Operators()

_PARAMETERS = {  # of each activation function
    "Relu": (),
    "Tanh": (),
    "Sigmoid": (),
    "Softsign": (),
    "Softplus": (),
    "LeakyRelu": ("alpha",),
    "ThresholdedRelu": ("alpha",),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "Affine": ("alpha", "beta"),
    "ScaledTanh": ("alpha", "beta"),
}


@operators.add("RNN", 7)
def _rnn(call: OnnxCall, *inputs: Tracer | None, **attributes: Any) -> list[Tracer]:
    return _layer(call, rnn_cell, 1, ["Tanh"], _padded(inputs, 6), **attributes)


@operators.add("GRU", 7)
def _gru(
    call: OnnxCall, *inputs: Tracer | None, linear_before_reset: int = 0, **attributes: Any
) -> list[Tracer]:
    cell = partial(gru_cell, linear_before_reset=bool(linear_before_reset))
    return _layer(call, cell, 3, ["Sigmoid", "Tanh"], _padded(inputs, 6), **attributes)


@operators.add("LSTM", 7)
def lstm(
    call: OnnxCall,
    *inputs: Tracer | None,
    input_forget: int = 0,
    recur: Callable[[Tracer, Tracer], Tracer] = matmul,
    **attributes: Any,
) -> list[Tracer]:
    """`recur` is no attribute. It multiplies the last output by the recurrent weights."""
    *usual, peepholes = _padded(inputs, 8)

    if peepholes:
        ways = 1 + (attributes.get("direction") == "bidirectional")
        peepholes = peepholes.conform((ways, *peepholes.shape[-1:]))
    cell = partial(lstm_cell, peepholes=peepholes, input_forget=bool(input_forget), recur=recur)
    return _layer(call, cell, 4, ["Sigmoid", "Tanh", "Tanh"], usual, **attributes)


def _layer(
    call: OnnxCall,
    cell: RecurrentCell,
    gates: int,
    usual_activations: Sequence[str],
    inputs: Sequence[Tracer | None],
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Tracer]:
    x, w, r, biases, lengths, *initial = inputs
    if not (x and w and r and x.rank == r.rank == 3):
        raise ShapeError(f"its input {x} and its weights {r} should each have 3 axes")
    ways = choose("direction", direction, {"forward": [0], "reverse": [1], "bidirectional": [0, 1]})
    dtype, units = x.dtype, r.shape[2] if hidden_size is None else hidden_size
    x = (x.transpose([1, 0, 2]) if layout else x).widened()
    _, batch, features = x.shape
    zero = call.composer.constant(0, x.dtype)

    def given(term: Tracer | None, *shape: Size) -> Tracer:
        return (
            term.widened().conform((len(ways), *shape))
            if term
            else zero.broadcast((len(ways), *shape))
        )

    w, r = given(w, gates * units, features), given(r, gates * units, units)
    biases = given(biases, 2 * gates * units)
    states = [
        given(s and (move_axis(s, 0, s.axis(1)) if layout else s), batch, units) for s in initial
    ]
    lengths = lengths and lengths.conform([batch]).cast(DType.INT64).along(0, 2)
    names, each = activations or [*usual_activations] * len(ways), len(usual_activations)
    require(len(names) >= each * len(ways), f"it needs {each} activation(s) for each direction")
    settings = {"alpha": iter(activation_alpha), "beta": iter(activation_beta)}
    functions = [_activation(name, settings) for name in names]

    results = []
    for n, is_backward in enumerate(ways):
        input_bias, bias = split(pick(biases, 0, n), 0, [gates * units] * 2)
        projected = matmul(x, pick(w, 0, n).transpose([1, 0])) + input_bias
        recurrent = pick(r, 0, n).transpose([1, 0])
        step = partial(cell, Direction(n, recurrent, bias, functions[n * each :], clip))
        start = [pick(state, 0, n) for state in states]
        results.append(recur_over(step, projected, start, lengths, bool(is_backward)))
    y, *finals = (
        concatenate([part.reshape((1, *part.shape)) for part in parts], 0).cast(dtype)
        for parts in zip(*results, strict=True)
    )
    if layout:
        return [y.transpose([2, 1, 0, 3]), *(final.transpose([1, 0, 2]) for final in finals)]
    return [y.transpose([1, 0, 2, 3]), *finals]


def _activation(name: str, settings: dict[str, Iterator[float]]) -> Activation:
    """Each function takes from `settings` only what it has a parameter for."""
    known = {known.lower(): known for known in _PARAMETERS}
    name = choose("an activation", name.lower(), known)
    taken = {key: next(settings[key], None) for key in _PARAMETERS[name]}
    values = {key: value for key, value in taken.items() if value is not None}
    if name == "Affine":
        return lambda x: x * values.get("alpha", 1.0) + values.get("beta", 0.0)
    if name == "ScaledTanh":
        return lambda x: (x * values.get("beta", 1.0)).apply(TANH) * values.get("alpha", 1.0)
    return cast(Activation, partial(activation_operators[name].translate, **values))


def _padded(inputs: Sequence[Tracer | None], count: int) -> list[Tracer | None]:
    return [*inputs, *[None] * (count - len(inputs))]
