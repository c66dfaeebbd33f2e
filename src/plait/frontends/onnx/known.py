"""Finds the values that decide a rank, an axis or a shape: at compile time, where that is possible.

Every operator is translated to primitives, shape arithmetic included. When an operator needs the
value of an input, the primitives behind it are evaluated here, on sizes where that is possible.
They are then dead code, unless something reads them as data; and a comparison of sizes is assumed
to go one way only if a shape depends on it. An integer that depends on data becomes a new symbol.
"""

import math
from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from plait.ir.assumptions import NeedsExample, ShapeError, Undecidable
from plait.ir.graph import Control, Node, Value
from plait.ir.sizes import Size
from plait.ir.types import Array, DType
from plait.ops.assembling import Concat
from plait.ops.composites.shaping import narrow
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.elementwise import ADD, MULTIPLY, SUBTRACT
from plait.ops.interpreter import apply_with
from plait.ops.size_arithmetic import evaluate_on_sizes, fixed
from plait.ops.sources import Constant, SizeValues
from plait.ops.views import Reshape, Slice

MAX_PINNED = 64
"""The longest vector whose values are specialised on, or are sizes. Anything larger is data."""

_MAX_COMPUTED = 1 << 20  # elements in a step on the way, unless its inputs or the result have more


class KnownValues:
    """`inputs` has the model's inputs, with their values in the example if there is one.

    `pinned` collects those whose values were used. Unless `pins_sizes`, an input that only gives
    sizes is read as the program runs, so that a new value compiles nothing.
    """

    def __init__(
        self,
        composer: TracingBuilder,
        inputs: Mapping[Value, Array | None],
        pins_sizes: bool = False,
    ) -> None:
        self.pins_sizes = pins_sizes
        self._composer = composer
        self._assumptions = composer.assumptions
        self._inputs = inputs
        self.pinned: dict[Value, Array] = {}

    @property
    def _arrays(self) -> dict[Value, Array]:
        # A symbol that is made in a region is known only there.
        return cast(dict[Value, Array], self._composer.region.memo)

    def declare(self, scalar: Value, size: Size) -> None:
        self._arrays[scalar] = np.array(size, object if not isinstance(size, int) else np.int64)

    def evaluate(self, value: Value, *, pins: bool = True) -> Array:
        """An array of objects if some element is a symbolic size.

        Raises `Undecidable` for a value that depends on data and is not made of integers.
        """
        order = self._unevaluated(value, _is_computed)
        leaves = [v for v in order if not _is_computed(v)]
        data: set[Value] = set()
        if pins and all(self._can_pin(v, floats=value.dtype.is_float) for v in leaves):
            for leaf in leaves:
                self._pin(leaf)
        else:
            data.update(leaves)
            for v in order:
                if v.node and not data.isdisjoint(v.node.inputs):
                    data.add(v)
            order = self._unevaluated(value, lambda v: v not in data or _is_arithmetic(v))
        failed: set[Value] = set()
        wanted = value.type.elements
        most = max(_MAX_COMPUTED, wanted if isinstance(wanted, int) else 0)
        for pending in order:
            is_data = pending in data
            if pending not in self._arrays and not self._try(pending, failed, is_data, most):
                failed.add(pending)
        return self._bound(value)

    def _unevaluated(self, root: Value, is_open: Callable[[Value], bool]) -> list[Value]:
        """What `root` still needs, with inputs before their users."""
        order: dict[Value, None] = {}
        stack = [(root, False)]
        while stack:
            value, is_ready = stack.pop()
            if value in self._arrays or value in order:
                continue
            if is_ready or value.node is None or not is_open(value):
                order[value] = None
            else:
                stack += [(value, True), *((source, False) for source in value.node.inputs)]
        return list(order)

    def _can_pin(self, leaf: Value, *, floats: bool) -> bool:
        """Specialising on data would compile the model again for every call."""
        if leaf not in self._inputs:
            return False
        count = leaf.type.elements if (array := self._inputs[leaf]) is None else array.size
        is_large = leaf.rank > 1 or (isinstance(count, int) and count > MAX_PINNED)
        return not is_large and (floats or not leaf.dtype.is_float)

    def _pin(self, parameter: Value) -> None:
        if (array := self._inputs[parameter]) is None:
            raise NeedsExample(f"a shape depends on the value of the input {parameter.name!r}")
        for size in parameter.shape:
            self._assumptions.fix(size)
        self._arrays[parameter] = self.pinned[parameter] = array.copy()

    def _try(self, value: Value, failed: set[Value], is_data: bool, most: int) -> bool:
        node = value.node
        if node is None or (
            (is_data or not failed.isdisjoint(node.inputs)) and not _is_arithmetic(value)
        ):
            return False
        try:
            self._arrays[value] = self._evaluate_node(node, most)
        except Undecidable:
            return False
        return True

    def _bound(self, value: Value) -> Array:
        """The elements of `value`, as new symbols if they are not known."""
        if value not in self._arrays:
            if not value.dtype.is_integer:
                raise Undecidable("it needs a value at compile time that depends on the data")
            shape = tuple(map(self._assumptions.fix, value.shape))
            if (count := math.prod(shape)) > MAX_PINNED:
                raise Undecidable(f"it needs {count} sizes that depend on the data")
            flat = Tracer(self._composer, value).reshape((count,))
            sizes = [
                self._composer.size_of(narrow(flat, 0, n, 1).reshape(())) for n in range(count)
            ]
            self._arrays[value] = np.array(sizes, object).reshape(shape)
        return self._arrays[value]

    def _evaluate_node(self, node: Node, most: int) -> Array:
        assumptions = self._assumptions
        inputs = [self._bound(value) for value in node.inputs]
        count = math.prod(map(assumptions.fix, node.output.shape))
        if count > max([most, *(x.size for x in inputs)]) and not isinstance(node.op, Constant):
            raise Undecidable(f"it needs {count} elements at compile time")
        try:
            if isinstance(node.op, SizeValues) or any(array.dtype == object for array in inputs):
                result = evaluate_on_sizes(node.op, inputs, node.output.dtype, assumptions)
                if result is not None:
                    return result
            pairs = zip(inputs, node.inputs, strict=True)
            numbers = [fixed(array, value.dtype, assumptions) for array, value in pairs]
            return apply_with(node.op, numbers, assumptions.fix)
        except IndexError as error:
            raise ShapeError(f"{error}, in {node.origin}") from None


def _is_computed(value: Value) -> bool:
    return value.node is not None and not isinstance(value.op, Control)


def _is_arithmetic(value: Value) -> bool:
    """Whether the op that makes it keeps what is known of its inputs, such as `(i + 1) - i`."""
    op = value.op
    if not (isinstance(op, Reshape | Concat | Slice) or op in (ADD, SUBTRACT, MULTIPLY)):
        return False
    counts = (x.type.elements for x in (value.node.inputs if value.node else ()))
    return value.dtype is DType.INT64 and all(isinstance(n, int) and n <= 8 for n in counts)
