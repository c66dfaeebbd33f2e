"""Modular arithmetic whose intermediate ints exceed 64 bits, as in `(a * x + c) % m`.

Sums and products of ints cannot fail in Python, so they are put off until it is known what becomes
of them. A mask needs only their low bits, which wrap around. A remainder takes the plain way unless
that overflows, and otherwise reduces each operand first.
"""

import ast
import operator
from collections.abc import Callable
from functools import reduce

from plait.frontends.python import arithmetic, operators
from plait.frontends.python.arithmetic import Operator
from plait.frontends.python.branching import choose
from plait.frontends.python.context import Context
from plait.frontends.traced.faults import TOO_LARGE
from plait.frontends.traced.trace import SMALLEST
from plait.frontends.traced.values import Abstract
from plait.ir.sizes import LARGEST, Expr, Size, bounds
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise, where
from plait.records import dataclass
from plait.runtime.plan import FailureKind

_RING: dict[type, Operator] = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_BITWISE: dict[type, Operator] = {ast.BitXor: operator.xor, ast.BitOr: operator.or_}


@dataclass(frozen=True)
class _Pending:
    op: Operator
    left: "Size | _Pending"
    right: "Size | _Pending"


def may_be_wide(node: ast.BinOp) -> bool:
    operations = (x.op for x in ast.walk(node.left) if isinstance(x, ast.BinOp))
    is_reduction = isinstance(node.op, ast.Mod | ast.BitAnd)
    return is_reduction and any(isinstance(op, ast.Mult | ast.LShift) for op in operations)


def reduced(
    context: Context, node: ast.BinOp, evaluate: Callable[[ast.expr], Abstract]
) -> Abstract:
    """The value of `left % right` or `left & right`."""
    trace, is_mask = context.trace, isinstance(node.op, ast.BitAnd)
    left = _gathered(context, node.left, evaluate, _RING | _BITWISE if is_mask else _RING)
    right = evaluate(node.right)
    op: Operator = operator.and_ if is_mask else operator.mod

    def plainly() -> Abstract:
        return operators.binary(context, op, _computed(context, left), right)

    if not isinstance(left, _Pending) or not _is_int(right) or _never_overflows(left):
        return plainly()
    if all(type(x) is int for x in (*_leaves(left), right)):
        return plainly()
    mask = right if is_mask else right - 1
    if isinstance(mask, int) and 0 <= mask <= LARGEST and (is_mask or not mask & (mask + 1)):
        return trace.bounded(_wrapped(context, left)[0] & trace.integer(mask), 0, mask)
    if not arithmetic.fits(right) or not all(map(arithmetic.fits, _leaves(left))):
        return plainly()
    term, overflows = _wrapped(context, left)
    if is_mask:  # the low bits of the one are all that a mask which is not negative keeps
        return choose(
            trace,
            trace.integer(right) >= 0,
            lambda: trace.size(term & trace.integer(right), 0),
            plainly,
        )
    return choose(
        trace,
        overflows,
        lambda: _remainder(context, left, right),
        lambda: arithmetic.binary(trace, operator.mod, trace.size(term), right),
    )


def _is_int(x: Abstract) -> bool:
    return type(x) in (int, Expr, _Pending)


def _gathered(
    context: Context,
    node: ast.expr,
    evaluate: Callable[[ast.expr], Abstract],
    ops: dict[type, Operator],
) -> Abstract:
    if not isinstance(node, ast.BinOp) or type(node.op) not in (*ops, ast.LShift):
        return evaluate(node)
    a, b = (_gathered(context, x, evaluate, ops) for x in (node.left, node.right))
    op = ops.get(type(node.op), operator.lshift)
    if op is operator.lshift and _is_int(a) and type(b) is int and 0 <= b < 63:
        op, b = operator.mul, 2**b
    is_known = type(a) is type(b) is int and (op is operator.lshift or arithmetic.fits(op(a, b)))
    if _is_int(a) and _is_int(b) and op is not operator.lshift and not is_known:
        return _Pending(op, a, b)
    return operators.binary(context, op, _computed(context, a), _computed(context, b))


def _computed(context: Context, x: Abstract) -> Abstract:
    if not isinstance(x, _Pending):
        return x
    operands = _computed(context, x.left), _computed(context, x.right)
    return arithmetic.binary(context.trace, x.op, *operands)


def _leaves(x: Size | _Pending) -> list[Size]:
    return [*_leaves(x.left), *_leaves(x.right)] if isinstance(x, _Pending) else [x]


def _never_overflows(x: _Pending) -> bool:
    def magnitude(y: Size | _Pending) -> float:
        if not isinstance(y, _Pending):
            return max(*map(abs, bounds(y)), 1)
        a, b = magnitude(y.left), magnitude(y.right)
        return a * b if y.op is operator.mul else 2 * max(a, b)

    return magnitude(x) <= LARGEST


def _wrapped(context: Context, x: Size | _Pending) -> tuple[Tracer, Tracer]:
    """Its low 64 bits, and whether any step has lost others."""
    trace = context.trace
    if not isinstance(x, _Pending):
        size = (x + 2**63) % 2**64 - 2**63 if isinstance(x, int) else x
        return trace.integer(size), trace.constant(False)
    (a, lost_a), (b, lost_b) = _wrapped(context, x.left), _wrapped(context, x.right)
    lost = [lost_a, lost_b]
    if x.op in _RING.values():
        lost.append(arithmetic.overflows(x.op, a, b))
    term = elementwise(ew.XOR, a, b) if x.op is operator.xor else x.op(a, b)
    return term, reduce(operator.or_, lost)


def _remainder(context: Context, x: _Pending, modulus: Size) -> Abstract:
    trace = context.trace
    arithmetic.binary(trace, operator.mod, 0, modulus)  # it raises for 0
    term = trace.integer(modulus)
    trace.require(term > SMALLEST, FailureKind.OVERFLOW, TOO_LARGE)
    size = abs(term)

    def residue(y: Size | _Pending) -> Tracer:
        """From 0 up to the size of the modulus."""
        if not isinstance(y, _Pending):
            return trace.integer(y) % size
        a, b = residue(y.left), residue(y.right)
        if y.op is operator.mul:
            high = times(times(a, elementwise(ew.SHIFT_RIGHT, b, 31)), trace.integer(2**31))
            a, b = high, times(a, b & b.like(2**31 - 1))
        negative = b if y.op is operator.sub else size - b
        return lifted(a - negative)

    def times(a: Tracer, small: Tracer) -> Tracer:
        """Floats give the nearest quotient. What that leaves fits, though the products wrap."""
        x, y, z = (n.cast(DType.FLOAT64) for n in (a, small, size))
        quotient = (x * y / z + 0.5).cast(DType.INT64)
        return lifted(a * small - quotient * size)

    def lifted(rest: Tracer) -> Tracer:
        return where(rest < 0, rest + size, rest)

    return arithmetic.binary(trace, operator.mod, trace.size(residue(x), 0), modulus)
