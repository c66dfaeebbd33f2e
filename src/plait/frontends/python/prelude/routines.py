"""The parts of library functions that branch or loop on the data."""

import math
from typing import Any

import numpy as np

_PADE = tuple(math.comb(13, k) * math.factorial(26 - k) / math.factorial(26) for k in range(14))
"""The numerator of the approximant of degree 13 to the exponential."""
_PADE_ERROR = math.factorial(13) ** 2 / (math.factorial(26) * math.factorial(27))
_PADE_RADIUS = 4.25


def require_range(start: int, stop: int, width: int) -> None:
    if width <= 0:
        raise ValueError(f"empty range for randrange() ({start}, {stop}, {width})")


def shuffle(generator: Any, items: Any) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = generator.randrange(last + 1)
        items[last], items[other] = items[other], items[last]


def sample(generator: Any, population: Any, turns: tuple[int, ...]) -> list[Any]:
    """Of up to 21 items. Python draws from a pool if that is short, and else rejects repeats."""
    total, count = len(population), len(turns)
    if count > total:
        raise ValueError("Sample larger than population or is negative")
    places = np.full(count, -1)
    if total <= (21 if count <= 5 else 85):
        pool = np.arange(total)
        for turn in range(count):
            place = generator.randrange(total - turn)
            places[turn], pool[place] = pool[place], pool[total - turn - 1]
    else:
        for turn in range(count):
            place = generator.randrange(total)
            while np.any(places == place):
                place = generator.randrange(total)
            places[turn] = place
    return [population[int(places[turn])] for turn in turns]


def real_if_possible(values: Any, *vectors: Any) -> Any:
    """The results of `np.linalg.eig` for a real matrix."""
    if np.all(values.imag == 0):
        return (values.real.copy(), *[x.real.copy() for x in vectors])
    return (values.copy(), *[x.copy() for x in vectors])


def matrix_power(a: Any, n: int) -> Any:
    square = np.array(a)
    if square.dtype.kind in "fc" and n < 0:
        square = np.linalg.inv(square)
    found, left, is_first = (
        np.zeros_like(square) + np.eye(square.shape[-1], dtype=square.dtype),
        abs(n),
        True,
    )
    while left > 0:
        if left % 2 == 1:
            found, is_first = square.copy() if is_first else found @ square, False
        left //= 2
        if left > 0:
            square = square @ square
    return found


def _norm(a: Any) -> Any:
    return np.abs(a).sum(axis=0).max()


def _halvings(a: Any, fourth: Any, sixth: Any) -> int:
    """Al-Mohy and Higham's rule, which looks at powers so as not to scale more than it must."""
    eighth = _norm(fourth @ fourth) ** (1 / 8)
    size = max(eighth, min(_norm(sixth) ** (1 / 6), _norm(fourth @ sixth) ** (1 / 10)))
    size = size if size < math.inf else _norm(a)
    count = int(np.ceil(np.log2(size / _PADE_RADIUS))) if _PADE_RADIUS < size < math.inf else 0
    magnitudes, sums = np.abs(a) * 0.5**count, np.ones(len(a))
    for _ in range(27):
        sums = sums @ magnitudes
    excess = sums.max() * (_PADE_ERROR * 2.0**53) / _norm(magnitudes)
    return count + int(np.ceil(np.log2(excess) / 26)) if 1 < excess < math.inf else count


def exponential(a: Any, uses_structure: bool) -> Any:
    """Scaling and squaring. A triangular matrix gets its exact diagonal after each squaring."""
    unit, second = np.eye(len(a)), a @ a
    count = _halvings(a, second @ second, second @ second @ second)
    first = a * 0.5**count
    second = first @ first
    fourth = second @ second
    sixth, c = fourth @ second, _PADE
    odd = sixth @ (c[13] * sixth + c[11] * fourth + c[9] * second)
    odd = first @ (odd + c[7] * sixth + c[5] * fourth + c[3] * second + c[1] * unit)
    even = sixth @ (c[12] * sixth + c[10] * fourth + c[8] * second)
    even = even + c[6] * sixth + c[4] * fourth + c[2] * second + unit
    found = np.linalg.solve(even - odd, 2 * odd) + unit
    is_triangular = uses_structure and bool(
        np.all(np.triu(a, 1) == 0) | np.all(np.tril(a, -1) == 0)
    )
    is_exact = (unit == 1) & is_triangular
    for left in range(count, -1, -1):
        found = np.where(is_exact, np.exp(np.diag(a) * 0.5**left), found)
        if left > 0:
            found = found @ found
    return found.copy()
