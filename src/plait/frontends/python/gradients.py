"""Recognises `grad`, `vmap` and the like. Their rules are imported when one is first met."""

from plait.frontends.calls.gradients import TRANSFORMATIONS
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.traced.values import Abstract


def is_transformation(function: object) -> bool:
    return any(function is known for known in TRANSFORMATIONS)


def transform(context: Context, known: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
    from plait.frontends.python.transformations.table import apply

    return apply(context, known, args, kwargs)
