"""Computes symbolic sizes inside a super-kernel, where the runtime cannot do it beforehand."""

from collections.abc import Iterator, Sequence

from plait.ir.sizes import (
    LARGEST,
    Atom,
    Opaque,
    Operator,
    Size,
    Symbol,
    as_atom,
    bounds,
    from_term,
    is_nonnegative,
    maximum,
    opaque_atoms,
    symbols_of,
    terms_of,
    total,
)
from plait.ir.types import DType, TensorType
from plait.kernels.elementwise import lower_elementwise
from plait.kernels.loops.builder import immediate
from plait.kernels.loops.code import INDEX, Code, Operand
from plait.kernels.regions.frame import ServiceField, StackFrame
from plait.ops import elementwise

_OPERATIONS = {
    Operator.QUOTIENT: elementwise.FLOOR_DIVIDE,
    Operator.REMAINDER: elementwise.MODULO,
    Operator.MINIMUM: elementwise.MINIMUM,
    Operator.MAXIMUM: elementwise.MAXIMUM,
}
_OVERFLOW_TESTS = {Code.ADD: Code.ADD_OVERFLOWS, Code.MULTIPLY: Code.MULTIPLY_OVERFLOWS}


class Sizes:
    """Emits the arithmetic of symbolic sizes, given the operands of their symbols."""

    def __init__(self, frame: StackFrame, symbols: dict[Symbol, Operand]) -> None:
        self.frame = frame
        self.symbols = symbols

    def exact(self, size: Size) -> Operand:
        """Emits a size, with a check that fails the call if it overflows."""
        overflows: list[Operand] = []
        value = self._evaluate(size, overflows)
        self._refuse(overflows)
        return value

    def wrapped(self, size: Size) -> Operand:
        """Emits a size with no overflow check: an estimate, or one that is known to fit."""
        return self._evaluate(size, [])

    def is_nonnegative(self, size: Size) -> Operand:
        """Whether the size is at least 0, and does not overflow."""
        b, overflows = self.frame.builder, list[Operand]()
        is_negative = b.less(self._evaluate(size, overflows), 0)
        return b.negate(b.any_of([is_negative, *overflows]))

    def tests_of_sign(self, size: Size) -> Iterator[Operand]:
        """The size is negative if any is true. As plain comparisons, each can make others moot."""
        atom = as_atom(size)
        if isinstance(atom, Opaque) and atom.operator is Operator.MINIMUM:
            for index, room in ((atom.left, atom.right), (atom.right, atom.left)):
                length = room + maximum(index, 0) + 1
                if symbols_of(length).isdisjoint(symbols_of(index)) and is_nonnegative(length):
                    b = self.frame.builder  # an index, which one unsigned comparison checks
                    ends = (b.convert(self.exact(x), DType.UINT64) for x in (length, index))
                    yield b.apply(Code.LESS_EQUAL, *ends)
                    return
            for side in sorted((atom.left, atom.right), key=lambda x: len([*opaque_atoms(x)])):
                yield from self.tests_of_sign(side)
            return
        taken = total(from_term(atoms, -c) for atoms, c in terms_of(size) if atoms and c < 0)
        yield self.frame.builder.less(self.exact(size + taken), self.exact(taken))

    def of_new(self, type: TensorType) -> tuple[Operand, list[Operand]]:
        """The bytes and the shape of a tensor that is to be made, or a failure."""
        b, shape = self.frame.builder, list(map(self.exact, type.shape))
        for size, length in zip(type.shape, shape, strict=True):
            if not is_nonnegative(size):
                with b.when(b.less(length, 0), rarely=True):
                    self.frame.stop(ServiceField.REFUSE_SIZE, length)
        return self.bytes(shape, type.dtype.bytes), shape

    def bytes(self, shape: Sequence[Operand], item_bytes: int) -> Operand:
        """As in NumPy, the other lengths of an empty tensor must not overflow either."""
        b, item = self.frame.builder, immediate(item_bytes, INDEX)
        overflows: list[Operand] = []
        at_least_one = (b.apply(Code.MAXIMUM, length, 1) for length in shape)
        self._fold(Code.MULTIPLY, [item, *at_least_one], overflows)
        self._refuse(overflows)
        return self._fold(Code.MULTIPLY, [item, *shape], [])

    def _refuse(self, overflows: Sequence[Operand]) -> None:
        b = self.frame.builder
        if overflows:
            with b.when(b.any_of(overflows), rarely=True):
                self.frame.stop(ServiceField.REFUSE_SIZE, 0)

    def _evaluate(self, size: Size, overflows: list[Operand]) -> Operand:
        own: list[Operand] = []
        terms = []
        for monomial, coefficient in terms_of(size) or [((), 0)]:
            factors = [self._atom(atom, overflows) for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(self._constant(coefficient, own))
            terms.append(self._fold(Code.MULTIPLY, factors, own))
        value = self._fold(Code.ADD, terms, own)
        low, high = bounds(size)
        if low < -LARGEST or high > LARGEST:
            overflows += own
        return value

    def _constant(self, number: int, overflows: list[Operand]) -> Operand:
        wrapped = (number + LARGEST + 1) % 2**64 - LARGEST - 1
        if wrapped != number:
            overflows.append(self.frame.builder.less(0, 1))
        return immediate(wrapped, INDEX)

    def _atom(self, atom: Atom, overflows: list[Operand]) -> Operand:
        if isinstance(atom, Symbol):
            return self.symbols[atom]
        assert isinstance(atom, Opaque)
        operands = [self._evaluate(side, overflows) for side in (atom.left, atom.right)]
        return lower_elementwise(self.frame.builder, _OPERATIONS[atom.operator], operands)

    def _fold(self, code: Code, operands: Sequence[Operand], overflows: list[Operand]) -> Operand:
        b, (result, *rest) = self.frame.builder, operands
        for operand in rest:
            overflows.append(b.apply(_OVERFLOW_TESTS[code], result, operand))
            result = b.apply(code, result, operand)
        return result
