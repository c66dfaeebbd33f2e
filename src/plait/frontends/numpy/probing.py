"""Finds the type of a host call's result, by making the call on samples at compile time.

Only what `libraries.py` lists as pure is probed, and draws, with a copy of the generator.
Whatever a probe suggests is checked on every real call, so a wrong guess is no wrong answer.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import generators
from plait.frontends.numpy.generators import GENERATORS
from plait.frontends.numpy.libraries import package_of
from plait.frontends.numpy.tensors import NumpyType
from plait.frontends.quiet import no_warnings
from plait.ir.compound import ANY
from plait.ir.sizes import Size, evaluate, symbols_of
from plait.ir.types import Shape

Invoke: TypeAlias = Callable[[Sequence[Any]], Any]
"""Makes the call, given a value for each argument that is known only at run time."""

_STEADY_PACKAGES = ("numpy.linalg", "numpy.fft", "scipy.linalg", "scipy.fft", "scipy.ndimage")
_STEADY = """
    bartlett blackman block corrcoef cov gradient hamming hanning kaiser nanmedian nanpercentile
    nanquantile nanstd nanvar percentile polyfit quantile partition argpartition sort argsort
    lexsort unwrap vander pad resize geomspace
""".split()  # noqa: SIM905
"""The lengths of these functions' results, as of those packages', do not depend on the data."""
_UNSTEADY = """
    lstsq orth null_space find_objects diagonal lu lu_factor qr rq svd svdvals
""".split()  # noqa: SIM905
"""Their lengths depend on the data, or on which side of a matrix is the shorter."""
_MOST_ELEMENTS = 2**22
"""A constant that would make a larger sample, such as a seed, is not tried as a length."""


@dataclass(frozen=True)
class Argument:
    """What is known of an argument that comes only at run time."""

    type: type
    dtype: NumpyType
    shape: Shape
    value: Size | None = None  # for a Python int
    variation: int = 0  # if not 0, later numbers are greater, and integer matrices are regular


@dataclass(frozen=True)
class Finding:
    result: Any  # of the first probe
    shapes: Sequence[Shape]  # of each of its `leaves`
    written: Set[int] = frozenset()  # the positions of the arrays that it changes
    gives_views: bool = False

    def changes(self, arguments: Sequence[Argument]) -> list[bool]:
        return [x.type in GENERATORS or n in self.written for n, x in enumerate(arguments)]


def leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for item in result for leaf in leaves(item)]
    if isinstance(result, GENERATORS):
        return [generators.packed(result)]
    return [result] if isinstance(result, np.ndarray | np.bool_ | Number) else []


def probe(
    function: Any, invoke: Invoke, arguments: Sequence[Argument], constants: Sequence[Any]
) -> Finding:
    name, package = getattr(function, "__name__", ""), package_of(function)
    owner = getattr(function, "__self__", None)
    is_random = function in GENERATORS or any(
        kind in GENERATORS for kind in (type(owner), *(x.type for x in arguments))
    )
    is_steady = is_random or isinstance(function, np.ufunc) or package.startswith(_STEADY_PACKAGES)
    is_steady |= package == "numpy" and name in _STEADY
    is_steady &= name not in _UNSTEADY and not any(
        x.dtype.kind in "iu" and x.value is None and not x.shape for x in arguments
    )
    failure: Exception | None = None
    trials = _trials(arguments, [n for n in leaves(constants) if type(n) is int])
    varied = [replace(x, variation=n) for n, x in enumerate(arguments, 1)]
    for described, lengths in product((arguments, varied), trials):
        try:
            with no_warnings(), np.errstate(all="ignore"):
                finding = _find(invoke, described, lengths, is_steady)
            # `ufunc.at` writes even to an array that is read-only.
            return replace(finding, written={0}) if name == "at" else finding
        except Exception as error:
            failure = failure or error
    raise CompileError(
        f"to find the type of its result, the call was tried on sample arguments, and raised "
        f"{type(failure).__name__}: {failure}. If the arguments are right, make the call outside "
        "the compiled function."
    )


def _trials(
    arguments: Sequence[Argument], constants: Sequence[int]
) -> Iterator[list[dict[Size, int]]]:
    """Lengths for the sizes. Two assignments tell which lengths of a result follow which."""
    sizes = [size for x in arguments for size in x.shape]
    numbers = [x.value for x in arguments if x.value is not None and x.value not in sizes]
    sizes += numbers
    symbolic = list(dict.fromkeys(size for size in sizes if not isinstance(size, int)))
    if not symbolic:
        yield [{}]
        return
    yield [{size: start + 4 * n for n, size in enumerate(symbolic)} for start in (5, 14)]
    # A number may have to be less than a length.
    yield [{size: n if size in numbers else 5 * n for size in symbolic} for n in (1, 2)]
    # Sizes may have to be equal, to each other or to a fixed one.
    yield [dict.fromkeys(symbolic, length) for length in (5, 14)]
    fixed = [n for n in sizes if isinstance(n, int)]
    axes = max(1, *(sum(not isinstance(n, int) for n in x.shape) for x in arguments))
    constants = [n for n in constants if abs(n) ** axes <= _MOST_ELEMENTS]
    for length in dict.fromkeys((*fixed, *constants, 1)):
        yield [dict.fromkeys(symbolic, length)]
    # Sizes may be related, as `n - 1` is to `n`, and a constant may be a position along one.
    names = [unknown.name for size in symbolic for unknown in symbols_of(size)]
    for length in dict.fromkeys((14, 14 + 2 * max(map(abs, constants), default=0))):
        with suppress(ZeroDivisionError):
            yield [{size: evaluate(size, dict.fromkeys(names, length)) for size in symbolic}]


def _find(
    invoke: Invoke,
    arguments: Sequence[Argument],
    trials: Sequence[Mapping[Size, int]],
    is_steady: bool,
) -> Finding:
    results, written, aliases = [], set[int](), False
    for lengths in trials:
        try:
            result, is_view = _try(invoke, arguments, lengths, written)
        except (ValueError, TypeError):
            written = {n for n, x in enumerate(arguments) if x.type is np.ndarray}
            result, is_view = _try(invoke, arguments, lengths, written)
            # Copying an unchanged argument back would undo the change to one that it overlaps.
            for position in sorted(written):
                with suppress(ValueError, TypeError):
                    _try(invoke, arguments, lengths, written - {position})
                    written.remove(position)
        results.append(result)
        aliases |= is_view

    def size_of(*found: int) -> Size:
        if isinstance(results[0], GENERATORS):
            return found[0]
        is_sure = is_steady and (len(trials) > 1 or not trials[0])
        if is_sure and len(set(found)) == 1:
            return found[0]
        matches = [size for size in trials[0] if found == tuple(each[size] for each in trials)]
        return matches[0] if is_sure and len(matches) == 1 else ANY

    each = zip(*(map(np.shape, leaves(result)) for result in results), strict=True)
    return Finding(results[0], [tuple(map(size_of, *shapes)) for shapes in each], written, aliases)


def _try(
    invoke: Invoke, arguments: Sequence[Argument], lengths: Mapping[Size, int], written: Set[int]
) -> tuple[Any, bool]:
    """The result, and whether it shares memory with a sample. Other arrays are read-only."""
    samples = [_sample(argument, lengths) for argument in arguments]
    arrays = {n: sample for n, sample in enumerate(samples) if isinstance(sample, np.ndarray)}
    for position, array in arrays.items():
        array.flags.writeable = position in written
    result = invoke(samples)
    return result, any(np.may_share_memory(x, y) for x in leaves(result) for y in arrays.values())


def _sample(argument: Argument, lengths: Mapping[Size, int]) -> Any:
    """Matrices are positive definite, and a vector of floats is a distribution."""
    if argument.value is not None:
        return lengths[argument.value]
    if argument.type in GENERATORS:
        return generators.sample(argument.type)
    if argument.type is not np.ndarray:
        return argument.type((0.5 if argument.dtype.kind in "fc" else 1) + argument.variation)
    shape = [size if isinstance(size, int) else lengths[size] for size in argument.shape]
    if argument.dtype.kind not in "fc" and not (argument.variation and len(shape) >= 2):
        return np.ones(shape, argument.dtype)
    if len(shape) >= 2:
        matrix = np.eye(shape[-2], shape[-1]) + (0.25 if argument.dtype.kind in "fc" else 0)
        return np.broadcast_to(matrix, shape).astype(argument.dtype, order="C")
    rising = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape)
    return np.array(rising / max(rising.sum(), 2), argument.dtype)
