"""Derivatives and `vmap`, with JAX's signatures. Each runs as a jitted function.

In compiled code, the Python front end stands in for these functions, and does not enter them.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from plait.api.jit.function import Jitted
from plait.api.request import Request
from plait.frontends.calls.gradients import transformation, transformed

_Function: TypeAlias = Callable[..., Any]
_Positions: TypeAlias = int | Sequence[int]

_MAX_REMEMBERED = 32


@transformation
def grad(fn: _Function, argnums: _Positions = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """A compiled function that gives the gradient of `fn`, whose result is a real scalar.

    The gradient is by the positional argument `argnums`, and has its structure. For a sequence of
    positions it is a tuple. With `has_aux`, `fn` returns `(scalar, aux)`, and the result is
    `(gradient, aux)`.
    """
    return _derivative("grad", fn, argnums, has_aux)


@transformation
def value_and_grad(
    fn: _Function, argnums: _Positions = 0, has_aux: bool = False
) -> Jitted[..., Any]:
    """As `grad`, but the result is `(value, gradient)`, or `((value, aux), gradient)`."""
    return _derivative("value_and_grad", fn, argnums, has_aux)


@transformation
def jacobian(fn: _Function, argnums: _Positions = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """As `grad`, for any result. The axes of the result come before those of the argument.

    It uses forward mode, unless the result has fewer elements than the argument.
    """
    return _derivative("jacobian", fn, argnums, has_aux)


@transformation
def jacfwd(fn: _Function, argnums: _Positions = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """`jacobian` in forward mode."""
    return _derivative("jacfwd", fn, argnums, has_aux)


@transformation
def jacrev(fn: _Function, argnums: _Positions = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """`jacobian` in reverse mode."""
    return _derivative("jacrev", fn, argnums, has_aux)


@transformation
def hessian(fn: _Function, argnums: _Positions = 0, has_aux: bool = False) -> Jitted[..., Any]:
    """The second derivatives of `fn`: `jacfwd` of `jacrev`."""
    return _derivative("hessian", fn, argnums, has_aux)


@transformation
def vmap(fn: _Function, in_axes: Any = 0, out_axes: Any = 0) -> Jitted[..., Any]:
    """A compiled function that applies `fn` to each item of a batch, and stacks the results.

    `in_axes` is the axis of the batch in all positional arguments, or has an axis or None for each
    of them, or for each of their parts. `out_axes` says the same of the result.
    """
    return _jitted("vmap", fn, (tuple(in_axes) if type(in_axes) is list else in_axes, out_axes))


@transformation
def jvp(
    fn: _Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(fn(*primals), its derivative along tangents)` in forward mode, and then the aux, if any."""
    return _called("jvp", fn, primals, tangents, _fixed(has_aux))  # type: ignore[no-any-return]


@transformation
def vjp(fn: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`(fn(*primals), backward)`, and then the aux, if any.

    `backward` maps a cotangent of the result to a tuple with that of each primal.
    """
    from plait.frontends.calls.snapshots import Snapshot, witnessing

    with witnessing() as calls:
        value, aux, saved, reads = _called("vjp_forward", fn, primals, _fixed(has_aux))
    backward = functools.partial(vjp_backward, fn, saved, Snapshot(reads, fn, calls))
    return (value, backward, aux)[: 2 + bool(has_aux)]


@transformation
def vjp_backward(fn: _Function, saved: tuple[Any, ...], snapshot: object, cotangent: Any) -> Any:
    return _called("vjp_backward", fn, saved, snapshot, cotangent)


def _derivative(name: str, fn: _Function, argnums: _Positions, has_aux: bool) -> Jitted[..., Any]:
    try:
        is_many = isinstance(argnums, Sequence)
        places = tuple(map(operator.index, argnums)) if is_many else operator.index(argnums)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"`argnums` must be an int or a sequence of ints; got {argnums!r}"
        ) from None
    return _jitted(name, fn, (places, _fixed(has_aux)))


def _jitted(name: str, fn: _Function, options: tuple[Any, ...]) -> Jitted[..., Any]:
    """`grad(loss)(x)` in a plain loop must not translate `loss` again on every pass."""
    _require_function(name, fn)
    try:
        hash((fn, options))
    except TypeError:
        return _remembered.__wrapped__(name, fn, options)
    return _remembered(name, fn, options)


@functools.lru_cache(_MAX_REMEMBERED)
def _remembered(name: str, fn: _Function, options: tuple[Any, ...]) -> Jitted[..., Any]:
    function: Any = functools.partial(transformed, name, fn, options)
    function.__name__ = function.__qualname__ = f"{name}({_name_of(fn)})"
    return Jitted(function, _request_of(fn))


def _called(name: str, fn: _Function, *args: Any) -> Any:
    """The function is an argument, so a lambda that is made anew for each call compiles once."""
    _require_function(name.partition("_")[0], fn)
    key: Any = (
        fn.__code__ if isinstance(fn, FunctionType) else fn if isinstance(fn, Jitted) else type(fn)
    )
    return _taking_function(name, key)(fn, *args)


@functools.lru_cache(_MAX_REMEMBERED)
def _taking_function(name: str, key: Hashable) -> Jitted[..., Any]:
    function: Any = functools.partial(transformed, name, None, ())
    function.__name__ = function.__qualname__ = name
    return Jitted(function, _request_of(key))


def _fixed(has_aux: bool) -> str:
    """Compiled code specialises on a string, but takes a bool for data."""
    return "has_aux" if has_aux else ""


def _require_function(name: str, fn: object) -> None:
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"`{name}` takes a function; got {fn!r}")


def _name_of(fn: object) -> str:
    return str(getattr(fn, "__name__", type(fn).__name__))


def _request_of(fn: object) -> Request:
    return fn._request if isinstance(fn, Jitted) else Request()
