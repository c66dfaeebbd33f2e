"""Recurrent layers. The inputs of all steps are projected at once, and a loop does the rest."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from plait.ops.composites.loops import Iteration, LoopOutputs, loop
from plait.ops.composites.products import matmul
from plait.ops.composites.shaping import flip, pick, split
from plait.ops.composites.tracer import Tracer, clip, where
from plait.records import dataclass

Activation: TypeAlias = Callable[[Tracer], Tracer]


@dataclass(frozen=True)
class Direction:
    """The weights of one direction. A matrix has a column for each unit of each gate."""

    number: int
    recurrent: Tracer
    bias: Tracer  # that goes with `recurrent`
    activations: Sequence[Activation]
    limit: float | None

    def gate(self, activation: int, x: Tracer) -> Tracer:
        return self.activations[activation](
            x if self.limit is None else clip(x, -self.limit, self.limit)
        )


RecurrentCell: TypeAlias = Callable[[Direction, Tracer, Sequence[Tracer]], Sequence[Tracer]]
"""Maps a step's projected input and the state to the next state, which starts with the output."""


def rnn_cell(weights: Direction, x: Tracer, state: Sequence[Tracer]) -> list[Tracer]:
    return [weights.gate(0, matmul(state[0], weights.recurrent) + weights.bias + x)]


def gru_cell(
    weights: Direction, x: Tracer, state: Sequence[Tracer], *, linear_before_reset: bool
) -> list[Tracer]:
    """The gates are in the order update, reset, new."""
    (h,) = state
    units = h.shape[1]
    xz, xr, xh = split(x, 1, [units] * 3)
    if linear_before_reset:
        hz, hr, hh = split(matmul(h, weights.recurrent) + weights.bias, 1, [units] * 3)
        reset = weights.gate(0, xr + hr) * hh
    else:
        first, last = split(weights.recurrent, 1, [2 * units, units])
        first_bias, last_bias = split(weights.bias, 0, [2 * units, units])
        hz, hr = split(matmul(h, first) + first_bias, 1, [units] * 2)
        reset = matmul(weights.gate(0, xr + hr) * h, last) + last_bias
    z = weights.gate(0, xz + hz)
    return [(1 - z) * weights.gate(1, xh + reset) + z * h]


def lstm_cell(
    weights: Direction,
    x: Tracer,
    state: Sequence[Tracer],
    *,
    peepholes: Tracer | None = None,
    input_forget: bool = False,
    recur: Callable[[Tracer, Tracer], Tracer] = matmul,
) -> list[Tracer]:
    """The gates are in the order input, output, forget, cell. The state is the output and the cell.

    `peepholes` has a row for each direction. `recur` multiplies an output by the recurrent weights.
    """
    h, c = state
    units = h.shape[1]
    i, o, f, g = split(recur(h, weights.recurrent) + weights.bias + x, 1, [units] * 4)
    peeps = peepholes and split(pick(peepholes.widened(), 0, weights.number), 0, [units] * 3)
    i = weights.gate(0, i + peeps[0] * c if peeps else i)
    f = 1 - i if input_forget else weights.gate(0, f + peeps[2] * c if peeps else f)
    c = f * c + i * weights.gate(1, g)
    return [weights.gate(0, o + peeps[1] * c if peeps else o) * weights.activations[2](c), c]


def recur_over(
    step: Callable[[Tracer, Sequence[Tracer]], Sequence[Tracer]],
    projected: Tracer,
    start: Sequence[Tracer],
    lengths: Tracer | None,
    is_backward: bool,
) -> list[Tracer]:
    """The outputs of all steps, and the final state. Beyond a row's length, its output is zero.

    `projected` is [step, batch, gate unit], and `lengths` is [batch, 1].
    """
    count = projected.shape[0]

    def iterate(now: Iteration) -> LoopOutputs:
        time = count - 1 - now.position if is_backward else now.position
        state = step(pick(projected, 0, time), now.carried)
        if not lengths:
            return LoopOutputs(state, state[:1])
        is_live = lengths > time
        kept = [where(is_live, new, old) for new, old in zip(state, now.carried, strict=True)]
        return LoopOutputs(kept, [where(is_live, state[0], 0)])

    finals, (outputs,) = loop(projected.composer, count, start, iterate)
    return [flip(outputs, 0) if is_backward else outputs, *finals]
