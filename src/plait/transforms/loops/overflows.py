"""Overflow check elimination: finds the int64 checks on Python ints, and those that cannot fail.

count = 0
for ...: count += 1        it would take centuries to overflow
"""

from plait.ir.compound import INTEGER
from plait.ir.graph import Node, Value
from plait.ir.types import DType
from plait.ops import elementwise as ops
from plait.ops.control import If
from plait.ops.sources import constant_of
from plait.transforms.loops.forms import Forms, raises

_TESTS = (ops.ADD_OVERFLOWS, ops.MULTIPLY_OVERFLOWS)
_LARGEST_STEP = 2**8
_LARGEST_START = 2**32


def overflow_test(forms: Forms, node: Node) -> tuple[Node, tuple[Value, ...]] | None:
    """For a branch that can raise only if an int overflows: that test, and its way there."""
    op = node.op
    if not (isinstance(op, If) and raises(op.branches[0]) and len(node.outputs) == 1):
        return None
    if op.branches[-1].nodes or node.output.is_tensor:
        return None
    pending: list[tuple[Value, ...]] = [(forms.source(node.inputs[0]),)]
    while pending:
        path = pending.pop()
        step = path[-1].node
        inputs = list(map(forms.source, step.inputs)) if step else []
        if step and step.op == ops.OR:  # the sum is under a condition
            pending += ((*path, x) for x in inputs)
        elif step and step.op == ops.NOT and inputs[0].node and inputs[0].op in _TESTS:
            return inputs[0].node, (*path, inputs[0])
    return None


def is_needless(forms: Forms, node: Node) -> bool:
    test, _ = overflow_test(forms, node) or (None, ())
    earlier = _before_step(forms, test) if test and test.op == ops.ADD_OVERFLOWS else None
    return earlier is not None and earlier.any_type == INTEGER and _is_tally(forms, earlier)


def _is_tally(forms: Forms, value: Value) -> bool:
    """Whether it starts near 0, and only ever moves by small steps."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if join := forms.joins.get(value):
            sources = join.choices
        elif value.node and value.op == ops.ADD and (earlier := _before_step(forms, value.node)):
            sources = (earlier,)
        elif _is_within(value, _LARGEST_START):
            sources = ()
        else:
            return False
        pending += (x for x in sources if x not in seen)
        seen.update(sources)
    return True


def _before_step(forms: Forms, node: Node) -> Value | None:
    a, b = map(forms.source, node.inputs)
    return a if _is_within(b, _LARGEST_STEP) else b if _is_within(a, _LARGEST_STEP) else None


def _is_within(value: Value, limit: int) -> bool:
    if value.node and isinstance(value.op, ops.Cast):
        return value.node.inputs[0].dtype is DType.BOOL
    return (array := constant_of(value)) is not None and abs(int(array)) <= limit
