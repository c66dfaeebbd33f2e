"""Derivative rules for the routines of `routines/`. Each file serves the one of the same name."""

import importlib
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from plait.frontends.numpy.tensors import TracedTensor
from plait.ops.composites.tracer import Tracer, TracingBuilder

_F = TypeVar("_F", bound=Callable[..., Any])


def differentiable(function: _F) -> _F:
    """Under a derivative, the rule of the same name runs instead, and gets the function first.

    The rules are imported only then.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not _composer_of(args).open_gradients:
            return function(*args, **kwargs)
        rules = importlib.import_module(f"{__name__}.{function.__module__.rpartition('.')[2]}")
        return getattr(rules, function.__name__.lstrip("_"))(call, *args, **kwargs)

    return cast(_F, call)


def _composer_of(args: tuple[Any, ...]) -> TracingBuilder:
    flat = (y for x in args for y in (x if type(x) in (list, tuple) else [x]))
    found = next(x for x in flat if isinstance(x, TracingBuilder | TracedTensor | Tracer))
    term = found.real if isinstance(found, TracedTensor) else found
    return term.composer if isinstance(term, Tracer) else term
