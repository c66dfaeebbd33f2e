"""A variant of a jitted function, and the dispatcher of the one call that it was made for."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from plait.api.jit.errors import Errors
from plait.errors import CompileError
from plait.runtime import Dispatch, Entry, Executable
from plait.runtime.calls import Convention

if TYPE_CHECKING:
    from plait.api.jit.reasons import Summary
    from plait.frontends.numpy.host_runs import Rehearsal


class JitVariant(NamedTuple):
    entry: Entry  # first, as `Dispatch` needs; it borrows the next two
    convention: Convention
    executable: Executable
    digest: str
    summary: "Summary"
    fallbacks: Sequence[str]
    errors: Errors
    rehearsal: "Rehearsal | None"  # of the call that it was made for


class Sole(Dispatch):
    """Runs a call on one variant. `missed` gives what runs it instead, and `failed` its outcome."""

    def __init__(
        self,
        variant: tuple[Any, ...],
        missed: Callable[..., Callable[..., Any]],
        failed: Callable[..., Any] | None = None,
    ) -> None:
        self._variants, self._on_miss, self._on_failure = (variant,), missed, failed

    def _miss(self, tried: object, *call: Any) -> Callable[..., Any]:
        return self._on_miss(*call)

    def _failed(self, variant: JitVariant, error: BaseException, *call: Any) -> Any:
        if self._on_failure is None:
            raise error
        return self._on_failure(variant, error, *call)


def report_change(name: str, *call: Any) -> NoReturn:
    raise CompileError(
        f"something that {name} reads changed while it was being compiled. If that is "
        "a property with a new value each time, read it outside, and pass the value."
    )
