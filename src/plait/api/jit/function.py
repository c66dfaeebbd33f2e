"""`jit`, and the function that it returns."""

import functools
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar, overload

from plait.api.jit.dispatch import CompiledFunction
from plait.api.jit.fallback import Fallback
from plait.api.request import Request
from plait.devices.registry import backend_for
from plait.frontends.calls.gradients import transformed
from plait.frontends.calls.history import History
from plait.frontends.python import texts

_P = ParamSpec("_P")
_R = TypeVar("_R")

_PICKLED = "._pickled"


class Jitted(CompiledFunction, Generic[_P, _R]):
    """A function that is compiled when it is called. Any number of threads may call it at once."""

    __wrapped__: Callable[_P, _R]

    def __init__(
        self, function: Callable[_P, _R], request: Request, history: History | None = None
    ) -> None:
        super().__init__(function, request, history)
        if getattr(function, "func", None) is transformed:  # it has no plain form
            self._is_exact = False
        else:
            self._fallback = Fallback(function, self.__qualname__, request, _with_compiled_loops)
        self._loops: dict[bool, Callable[..., Any]] = {}

    if TYPE_CHECKING:

        def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R: ...

    def repeat(
        self,
        count: int,
        state: Any,
        feed: Iterable[tuple[Any, ...]] | None = None,
        has_aux: bool = False,
    ) -> Any:
        """Run `state = step(state, *item)` `count` times, with an item of `feed` each time.

        With `has_aux`, a step returns `(state, aux)`, and the result is the last such pair.
        """
        from plait.api.feeding import checked_count
        from plait.api.jit import repeating

        count = checked_count(count)
        if feed is not None:
            timeout = self._request.options.timeout
            return repeating.run_fed(self, count, state, feed, has_aux, timeout)
        if has_aux not in self._loops:
            loop = repeating.loop_over(self.__wrapped__, has_aux)
            self._loops[has_aux] = Jitted(loop, self._request)
        return self._loops[has_aux](count, state)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is, if the name leads to it. The code comes from the cache."""
        options = self._request.arguments()["options"]
        if _named(self.__module__, self.__qualname__) is not self:
            return functools.partial(jit, **options), (self.__wrapped__,)
        if self.__module__ == "__main__" and isinstance(self.__wrapped__, types.FunctionType):
            lines = next(filter(None, texts.texts_of(self.__wrapped__)), ())
            return _unpickled, (self._pickled, options, lines)
        return self.__qualname__

    @functools.cached_property
    def _pickled(self) -> Callable[..., Any]:
        """A copy of the plain function. pickle finds it by name, and cloudpickle sends its code."""
        plain: Any = self.__wrapped__
        copy = types.FunctionType(
            plain.__code__, plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__
        )
        copy.__kwdefaults__ = plain.__kwdefaults__
        copy.__qualname__ = self.__qualname__ + _PICKLED
        return copy

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<plait.jit of {self.__wrapped__!r}>"


def _with_compiled_loops(function: Callable[..., Any], request: Request) -> Callable[..., Any]:
    from plait.api.jit.loops import with_compiled_loops

    return with_compiled_loops(function, request)


def _named(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def _unpickled(function: Any, options: dict[str, Any], lines: Sequence[str]) -> Any:
    name = function.__qualname__.removesuffix(_PICKLED)
    found = _named(function.__module__, name)
    if isinstance(found, Jitted) and found._pickled is function:
        return found
    function.__qualname__ = name
    texts.remember(function, lines)  # another machine does not have the script
    return jit(function, **options)


@overload
def jit(function: Callable[_P, _R], /, **options: Any) -> Jitted[_P, _R]: ...
@overload
def jit(**options: Any) -> Callable[[Callable[_P, _R]], Jitted[_P, _R]]: ...
def jit(function: Any = ..., /, **options: Any) -> Any:
    """Compile a function that is written for NumPy, when it is first called.

    Use it as `@jit`, `@jit(strict=True)` or `jit(function)`. The options are those of `load`.
    """
    request = Request().updated(None, None, options)
    backend_for(request.options.device)  # an unknown device fails here
    if function is ...:
        return functools.partial(jit, **options)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(jit(function.__func__, **options))
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"`jit` takes a function, and options by name; got {function!r}")
    if isinstance(function, types.FunctionType):
        texts.remember(function)
    return Jitted(function.__wrapped__ if isinstance(function, Jitted) else function, request)
