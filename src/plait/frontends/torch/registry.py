"""How translations of ATen operators are declared, and what they are given."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from plait.errors import CompileError
from plait.frontends.torch.program import AtenGraph, AtenType
from plait.ir.sizes import Expr, Size, product
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.reductions import reduce
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.records import dataclass

Scalar: TypeAlias = Tracer | float | Expr
"""ATen's `Scalar`. A symbolic int is a size, and a symbolic float or bool is a term of rank 0."""

_Translation = TypeVar("_Translation", bound=Callable[..., Any])


class AtenOperators(dict[str, Callable[..., Any]]):
    """Translations by overload. Each takes a `AtenCall`, and then the arguments of the schema.

    What it returns is cast to the dtypes that PyTorch inferred. It raises `CompileError` for
    arguments that it does not handle.
    """

    def add(self, names: str) -> Callable[[_Translation], _Translation]:
        """`names` are separated by spaces."""

        def register(translation: _Translation) -> _Translation:
            self.update(dict.fromkeys(names.split(), translation))
            return translation

        return register


@dataclass(frozen=True)
class AtenCall:
    """The node that is being translated. `expand` emits the body of a branch or a loop."""

    composer: TracingBuilder
    types: Sequence[AtenType | None]
    expand: Callable[[AtenGraph, Sequence[Any]], list[Any]]

    @property
    def dtype(self) -> DType:
        """That of the first result."""
        assert self.types[0]
        return self.types[0].dtype

    def term(self, x: Scalar, dtype: DType) -> Tracer:
        if isinstance(x, Tracer):
            return x.cast(dtype)
        if isinstance(x, Expr):
            return self.composer.sizes([x], ()).cast(dtype)
        return self.composer.constant(x, dtype)

    def operand(self, x: Scalar) -> Tracer:
        """`x` rounded to the result's dtype, in the dtype that the result is computed in."""
        wide = computed_in(self.dtype)
        is_ready = isinstance(x, Tracer) and x.dtype is self.dtype
        return self.term(x if is_ready else self.term(x, wide), self.dtype).cast(wide)

    def coefficient(self, x: Scalar) -> Tracer:
        """An operand that keeps its precision if it is a single number, as a factor does."""
        return self.term(x, computed_in(self.dtype)) if is_single(x) else self.operand(x)

    def filled(self, shape: Sequence[Size], value: Scalar) -> Tracer:
        return self.term(value, self.dtype).broadcast(shape)

    def fail_if(self, condition: Tracer, message: str) -> None:
        """Makes the program raise ValueError if any element of `condition` is true."""
        flat = condition.reshape([product(condition.shape)])
        found = self.composer.size_of(reduce(ew.MAXIMUM, flat, [0]).reshape(()), 0)
        self.composer.check(-found, message.replace("{", "{{").replace("}", "}}"), (0, 0))


def computed_in(dtype: DType) -> DType:
    return DType.FLOAT32 if dtype.is_half else dtype


def is_single(x: Scalar) -> bool:
    return not isinstance(x, Tracer) or all(size == 1 for size in x.shape)


def axis_of(x: Tracer, dim: int) -> int:
    """PyTorch lets a tensor of rank 0 be used as if it had one axis."""
    return dim % max(x.rank, 1)


def at_least_1d(x: Tracer) -> Tracer:
    return x if x.rank else x.reshape([1])


def refuse_unless(condition: bool, what: str) -> None:
    if not condition:
        raise CompileError(f"{what} is not supported")
