"""The entry points of `grad`, `vmap` and the like, which the abstract interpreter recognises."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])

TRANSFORMATIONS: list[Callable[..., Any]] = []
"""The functions that compiled code does not enter. A rule of the same name stands for each."""


def transformation(function: _F) -> _F:
    TRANSFORMATIONS.append(function)
    return function


@transformation
def transformed(
    name: str,
    function: Callable[..., Any] | None,
    options: tuple[Any, ...],
    /,
    *args: object,
    **kwargs: object,
) -> NoReturn:
    """The stub of which `grad`, `vmap` and the like return a `functools.partial`.

    With no `function`, it stands for a call of `name` itself, such as `jvp`.
    """
    raise TypeError(f"only compiled code can run this. Call what `plait.{name}` returned.")
