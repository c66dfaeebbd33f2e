from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, TypeVar

from numpy.typing import DTypeLike, NDArray

from plait.runtime.calls import Convention
from plait.runtime.flow import FlowPlan
from plait.runtime.plan import Plan

_Result = TypeVar("_Result")

MAX_THREADS: int

class Setup:
    """How a plan is to run. Whatever is made with it keeps `owner` alive."""

    def __init__(
        self,
        entries: Sequence[int],
        owner: object,
        threads: int,
        max_depth: int,
        timeout: float | None,
        memory_limit: int,
        deferred: bool,
        accelerator: Accelerator | None,
    ) -> None: ...

class Segment:
    def __init__(self, plan: Plan, setup: Setup, /) -> None: ...
    def run(self, inputs: Sequence[Any], /) -> list[Any] | None:
        """Return the outputs, or None if the plan does not accept these inputs.

        It accepts C-ordered, element-aligned, native-endian arrays of its ports' dtypes and
        shapes, if no guard is negative.
        """

    def time_launches(self, inputs: Sequence[NDArray[Any]], /) -> list[float]:
        """Run once, and return each launch's seconds in plan order: 0 for one with no tasks."""

class Program:
    def __init__(
        self, plan: FlowPlan, setup: Setup, hosts: tuple[Callable[..., Sequence[Any]], ...], /
    ) -> None: ...
    def run(self, inputs: Sequence[Any], /) -> list[Any] | None:
        """As a segment's, but a value may also be None, or a list or a tuple of values."""

class Entry:
    """One variant of a jitted function. Whoever holds it must hold both arguments too."""

    def __init__(self, convention: Convention, runner: Segment | Program | None, /) -> None: ...
    def matches(self, args: tuple[Any, ...], kwargs: dict[str, Any], /) -> bool:
        """Whether a call passes the guards. That is all that an entry with no runner does."""

class Dispatch:
    """A call goes to the first of `_variants` that accepts it. Each starts with its `Entry`.

    If none does, `_miss(variants, args, kwargs)` is called. That returns None for another try, a
    tuple that holds the result, or a function to pass the call on to. If a variant's plan raises,
    the outcome of the call is that of `_failed(variant, error, args, kwargs)`.
    """

    _variants: tuple[Any, ...]
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

LARGE_BYTES: int

class Eager:
    """The base of `plait.Tensor`, which defines all but the first two of these."""

    _data: Any  # an array or a NumPy scalar, once `_event` is None
    _event: Callable[[], Any] | None  # waits, and gives the data
    @property
    def _settled(self) -> Any:
        """The data, once no queued op could read it."""
    @classmethod
    def _holding(cls, data: Any) -> Eager: ...
    @classmethod
    def _awaiting(cls, event: Callable[[], Any]) -> Eager: ...
    @classmethod
    def _around(cls, result: Any, *given: Any) -> Any:
        """The result of a call on these tensors and arrays, with tensors for its arrays."""
    @classmethod
    def _around_shared(cls, result: Any, *given: Any) -> Any:
        """The same, for a call that may have left their memory with the user."""

class EagerOp:
    """A call runs `_compiled` on the operands' data, in reverse order if it `_swaps`.

    That is if `_queued` is empty, and the operands are numbers or finished tensors of under
    `LARGE_BYTES`. Any other call is `_issue(args, kwargs)`. A result that is not one array goes
    through `_wrap(result, args)`. As an attribute of a class, an op is a method.
    """

    _compiled: Callable[..., Any]
    _queued: set[Any]
    _swaps: bool
    _by_ufunc: dict[Any, Any]  # if it is set, this is an `__array_ufunc__`, and these are its ops
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

class _Pin(Protocol):
    @property
    def position(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def data(self) -> bytes: ...

class Relay:
    """Makes the calls of a jitted function's `repeat`, under one deadline."""

    def __init__(self, timeout: float | None) -> None: ...
    def call(self, step: Any, state: Any, item: tuple[Any, ...], /) -> Any:
        """`step(state, *item)`, whose native code stops at the timeout."""

    @staticmethod
    def excuse(seconds: float, /) -> None:
        """If this thread is within `call`, so much time does not count toward the timeout."""

    @property
    def steps(self) -> int: ...

class StopToken:
    """Lets any thread cancel the native calls that other threads make under it."""

    is_set: bool
    def call(self, function: Callable[..., _Result], /, *arguments: Any) -> _Result:
        """`function(*arguments)`, whose native code raises `RunError` soon after this is set."""

def poll_call() -> None:
    """For a host actor that waits. Raises if its call has failed, timed out or been stopped."""

def take_spilled(number: int) -> bytes:
    """What a super-kernel spilled as it failed with this number. It is given only once."""

class Repetition:
    """The state of `count` steps. One thread may feed it while another runs it.

    Inputs and outputs are named by position. `carries` has pairs of an input and an output.
    """

    def __init__(
        self,
        count: int,
        inputs: tuple[Any, ...],
        carries: Sequence[tuple[int, int]],
        collected: Sequence[int],
        is_fed: bool,
        /,
    ) -> None: ...
    def put(self, item: dict[int, Any], /) -> bool:
        """Queue a copy, and wait until there is room for more. Returns False once it is closed."""

    def close(self) -> None:
        """No more items will be put. Those that are queued can still run."""

    def abandon(self) -> None:
        """Close, and cancel the steps."""

    def run(self, variants: Sequence[tuple[Program, Sequence[_Pin]]], /) -> bool:
        """Run each step on the first variant that accepts it, until no step or no item is left.

        Returns False, and can be called again, if none accepts the `staged` inputs.
        """

    @property
    def steps(self) -> int: ...
    def staged(self) -> list[Any]: ...
    def take_outputs(self) -> list[Any]: ...
    def clear(self) -> None:
        """Free all that it holds, once no thread is running it."""

class Recording:
    """Gathers the times of the calls that end before it is closed. `recording.py` reads them."""

    def __init__(self) -> None: ...
    def close(self) -> None: ...
    def plans(self) -> list[tuple[Any, ...]]: ...

class Driver:
    """An accelerator, as the core drives it. Within `with`, it is this thread's current device."""

    @property
    def address(self) -> int:
        """Of the C++ object, for native code outside this module."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class Accelerator:
    """A device's lanes and memory. A mirror is an array whose address stands for device memory.

    A program that is given a mirror, or a C-ordered view of one, uses it and gives mirrors.
    """

    def __init__(self, driver: Driver, /) -> None: ...
    def allocate(self, size: int, /) -> NDArray[Any]:
        """A mirror of so many bytes."""

    def holds(self, array: object, /) -> bool:
        """Whether it is one of this device's mirrors, or a view of one."""

    def upload(self, mirror: NDArray[Any], source: NDArray[Any], /) -> None: ...
    def download(self, mirror: NDArray[Any], target: NDArray[Any], /) -> None:
        """For both, the arrays are C-ordered and of equal size."""

    def synchronize(self) -> None: ...
    def release_memory(self) -> None: ...
    @property
    def stream(self) -> int:
        """For the producer of a capsule that is to be imported."""

    def export_mirror(
        self, mirror: NDArray[Any], place: tuple[int, int], stream: int | None, /
    ) -> object:
        """A DLPack capsule. Later work on `stream` waits for this device's."""

    def import_capsule(
        self, capsule: object, /
    ) -> tuple[NDArray[Any], str, int, list[int], int, list[int]]:
        """A copy: a mirror, NumPy's kind or "?", the item size, the shape, offset and strides."""

class CudaDriver(Driver):
    def __init__(self, library: str, context: int, /) -> None:
        """`library` is the path of libcuda. `context` must stay retained."""

class CudaBlas:
    def __init__(self, path: str, driver: CudaDriver, /) -> None: ...

class CudaDnn:
    def __init__(self, path: str, driver: CudaDriver, /) -> None: ...

class CudaCode:
    """Owns modules and entries. Dropping it waits for the queued work, and unloads them."""

    def __init__(self, driver: CudaDriver, /) -> None: ...
    def adopt(self, module: int, /) -> None: ...
    def add_kernel(self, function: int, threads: int, most_blocks: int, /) -> int:
        """Gives the entry for launches, as the next two do."""

    def add_product(
        self,
        library: CudaBlas,
        dtype: str,
        tf32: bool,
        left: tuple[int, bool],
        right: tuple[int, bool],
        bias: int | None,
    ) -> int:
        """native/cuda/cublas.h explains these, and the scalars of a launch."""

    def add_convolution(
        self,
        library: CudaDnn,
        dtype: str,
        tf32: bool,
        winograd: bool,
        channels_last: bool,
        input: int,
        weight: int,
    ) -> int:
        """native/cuda/cudnn.h explains these, and the scalars of a launch."""

def set_threads(count: int, /) -> None: ...
def set_default_threads(count: int, /) -> None:
    """Like `set_threads`, unless a count has been set already."""

def thread_count() -> int:
    """0 until a count is set."""

def set_worker_cores(cores: Sequence[int], /) -> None:
    """The cores that the workers of a later pool share. With none, they inherit their starter's."""

def prefer_openmp(is_preferred: bool, /) -> bool:
    """Whether this thread's calls use the process's OpenMP threads. Gives the earlier setting."""

def counters() -> tuple[int, int, int, int, int]: ...
def cached_bytes() -> int: ...
def release_memory() -> None: ...
def aligned_empty(shape: Sequence[int], dtype: DTypeLike, /) -> NDArray[Any]: ...
def pack(container: Collection[Any], schemas: tuple[Any, ...], /) -> tuple[Any, ...] | None:
    """A container as columns, or None if an item does not fit. See frontends/calls/packing.py."""

def unpack(schema: Any, length: int, /, *columns: NDArray[Any]) -> list[Any]:
    """The inverse of `pack`, for a list of numbers or of tuples. The columns may be longer."""

def is_same(first: object, second: object) -> bool:
    """Whether they are one object, or numbers of one type with the same bits, or such tuples."""

def differences(first: list[Any], second: list[Any], /) -> list[int]:
    """The positions that both lists have, and at which their items are not the same."""

def store_differences(target: list[Any], before: list[Any], after: list[Any], /) -> None:
    """Copies from `after` at those positions, if the target has them too."""
