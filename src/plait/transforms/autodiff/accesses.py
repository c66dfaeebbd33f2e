"""VJP rules for the reads and writes of refs, whose cotangents are in their shadows.

The backward pass orders its own effects by a token too. That is the cotangent of the forward pass's
token, so it is threaded through branches, loops and calls like any other.
"""

from plait.frontends.numpy.layouts import packed_strides
from plait.ir.graph import Node, Value
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer
from plait.ops.containers import Content
from plait.ops.effects import Effect, Load, NewRef, Read, ScatterInto, Write
from plait.ops.updates import DynamicUpdateSlice
from plait.transforms.autodiff.indexing import scattered_rows
from plait.transforms.autodiff.masks import unused
from plait.transforms.autodiff.sweep import Sweep, hand_token_back, pull_back


class _Shadow:
    """A ref's shadow, as one node of the backward pass accesses it."""

    def __init__(self, sweep: Sweep, node: Node, ref: Value) -> None:
        self._sweep, self._token = sweep, node.outputs[0]
        (self._ref,) = sweep.composer.control(Content(), sweep.term(sweep.task.shadows[ref]))
        self.start = sweep.composer.sizes([0], ())

    def apply(self, op: Effect, *inputs: Tracer) -> list[Tracer]:
        sweep = self._sweep
        token, *outputs = sweep.composer.control(
            op, sweep.take_stored(self._token), self._ref, *inputs
        )
        sweep.add_stored(self._token, token)
        return outputs

    def add(self, op: DynamicUpdateSlice, patch: Tracer, offset: Tracer) -> None:
        (old,) = self.apply(Read(patch.shape, op.strides), offset)
        self.apply(Write(op.strides), old + patch, offset)


@pull_back.register
def _new(op: NewRef, sweep: Sweep, node: Node) -> None:
    if sweep.wants(x := node.inputs[1]):
        shadow = _Shadow(sweep, node, node.outputs[1])
        sweep.add_stored(x, *shadow.apply(Read(x.shape, packed_strides(x.shape)), shadow.start))
    hand_token_back(sweep, node)


@pull_back.register
def _load(op: Load, sweep: Sweep, node: Node) -> None:
    if sweep.wants(contents := node.outputs[1]):
        shadow = _Shadow(sweep, node, node.inputs[1])
        if sweep.has(contents):
            shadow.add(
                DynamicUpdateSlice(packed_strides(contents.shape)),
                sweep.take_stored(contents),
                shadow.start,
            )
        for how, patch, where in sweep.increments.pop(contents, ()):
            if isinstance(how, DynamicUpdateSlice):
                shadow.add(how, patch, where)
            else:
                shadow.apply(ScatterInto(ew.ADD), patch, where)
    hand_token_back(sweep, node)


@pull_back.register
def _write(op: Write, sweep: Sweep, node: Node) -> None:
    _, ref, patch, offset = sweep.operands(node)
    shadow = _Shadow(sweep, node, ref.value)
    sweep.add_stored(patch.value, *shadow.apply(Read(patch.shape, op.strides), offset))
    shadow.apply(op, unused(patch), offset)
    hand_token_back(sweep, node)


@pull_back.register
def _scatter_into(op: ScatterInto, sweep: Sweep, node: Node) -> None:
    _, ref, patch, offsets = sweep.operands(node)
    shadow = _Shadow(sweep, node, ref.value)
    (g,) = shadow.apply(Load())
    sweep.add_stored(patch.value, scattered_rows(node, op.combiner, g, patch, offsets))
    if op.combiner is None:
        shadow.apply(op, unused(patch), offsets)
    hand_token_back(sweep, node)
