"""Functions with a derivative rule of their own, and checkpointed ones.

Plain Python just calls the function. The Python front end stands in for each `transformation`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from plait.frontends.calls.gradients import transformation

_Function: TypeAlias = Callable[..., Any]
_F = TypeVar("_F", bound=_Function)


class custom_jvp:
    """A function whose derivatives, in both modes, come from the rule that `defjvp` gives it."""

    def __init__(self, fn: _Function, nondiff_argnums: Sequence[int] = ()) -> None:
        name_after(self, fn)
        self.fn = fn
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.rule: _Function | None = None

    def defjvp(self, rule: _F) -> _F:
        """`rule(*nondiff, primals, tangents)` gives `(result, tangent)`, linear in `tangents`."""
        self.rule = rule
        return rule

    def defjvps(self, *rules: _Function | None) -> None:
        """A rule for each argument: `rule(tangent, result, *primals)` is that one's part."""

        def rule(primals: Any, tangents: Any) -> Any:
            result = self(*primals)
            parts = [f(t, result, *primals) for f, t in zip(rules, tangents) if f is not None]  # noqa: B905
            return result, sum(parts[1:], parts[0])

        self.rule = rule

    @transformation
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


class custom_vjp:
    """A function whose derivatives come from the pair of functions that `defvjp` gives it."""

    def __init__(self, fn: _Function, nondiff_argnums: Sequence[int] = ()) -> None:
        name_after(self, fn)
        self.fn = fn
        self.nondiff_argnums = tuple(nondiff_argnums)
        self.rule: tuple[_Function, _Function] | None = None

    def defvjp(self, fwd: _Function, bwd: _Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`, and `bwd(*nondiff, residuals, cotangent)` a
        tuple with the cotangent of each other argument, in which None stands for zeros.
        """
        self.rule = (fwd, bwd)

    @transformation
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)


def checkpoint(fn: _Function) -> _Function:
    """The same function, which a backward pass computes again rather than save its values."""

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        return call_checkpointed(fn, args, kwargs)

    name_after(checkpointed, fn)
    return checkpointed


@transformation
def name_after(wrapper: _Function, fn: _Function) -> None:
    if not callable(fn):
        raise TypeError(f"it takes a function; got {fn!r}")
    functools.update_wrapper(wrapper, fn, updated=())


@transformation
def call_checkpointed(fn: _Function, args: Any, kwargs: Any) -> Any:
    return fn(*args, **kwargs)
