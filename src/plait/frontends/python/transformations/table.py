"""The rule for each function of `frontends/calls/gradients.TRANSFORMATIONS`, by its name."""

import inspect
from collections.abc import Callable
from functools import partial

from plait.frontends.calls.gradients import transformed
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.python.objects import bound
from plait.frontends.python.transformations import custom, derivatives, jacobians, mapping, vjps
from plait.frontends.traced.values import Abstract

_DEFERRED: dict[str, Callable[..., Abstract]] = {
    "grad": partial(derivatives.grad, with_value=False),
    "value_and_grad": partial(derivatives.grad, with_value=True),
    "jacobian": partial(jacobians.jacobian, mode=jacobians.JacobianMode.CHEAPER),
    "jacfwd": partial(jacobians.jacobian, mode=jacobians.JacobianMode.FORWARD),
    "jacrev": partial(jacobians.jacobian, mode=jacobians.JacobianMode.REVERSE),
    "hessian": jacobians.hessian,
    "vmap": mapping.vmap,
}
"""For what makes a function: from `(context, call, *options)` to the result of calling that."""

_IMMEDIATE: dict[str, Callable[..., Abstract]] = {
    "jvp": derivatives.jvp,
    "vjp": vjps.vjp,
    "vjp_forward": vjps.vjp_forward,
    "vjp_backward": vjps.vjp_backward,
    "vjp_in_place": vjps.vjp_in_place,
    "custom_jvp.__call__": partial(custom.call_with_rule, is_forward=True),
    "custom_vjp.__call__": partial(custom.call_with_rule, is_forward=False),
    "call_checkpointed": custom.call_checkpointed,
    "name_after": lambda context, wrapper, function: None,
}
"""These take the context, and then the function's own arguments."""


def apply(context: Context, known: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
    if known is transformed:
        name, function, options, *given = args
        if name in _IMMEDIATE:
            return _IMMEDIATE[name](context, *given)
        return _DEFERRED[name](context, derivatives.Invocation(function, given, kwargs), *options)
    try:
        arguments = inspect.signature(known).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{known.__qualname__}(): {error}") from None
    arguments.apply_defaults()
    values = list(arguments.arguments.values())
    if known.__qualname__ in _IMMEDIATE:
        return _IMMEDIATE[known.__qualname__](context, *values)
    return bound(transformed, known.__qualname__, values[0], tuple(values[1:]))
