"""The derivative of `np.partition`, which cannot follow an element into an integer key and back."""

from collections.abc import Callable

from plait.frontends.numpy.conversion import axis_of, tensor
from plait.frontends.numpy.derivatives.linearising import without_rules
from plait.frontends.traced.trace import Trace
from plait.frontends.traced.values import Abstract
from plait.ops.composites.indexing import take_along
from plait.ops.composites.tracer import Tracer


def partitioned(
    run: Callable[..., Tracer],
    gives_places: bool,
    trace: Trace,
    a: Abstract,
    kth: Abstract,
    axis: Abstract = -1,
) -> Tracer:
    with without_rules(trace):
        places = run(True, trace, a, kth, axis)
    x = tensor(trace, a)
    x, along = (x.ravel(), 0) if axis is None else (x, axis_of(trace, axis, x.ndim))
    return places if gives_places else take_along(x.real, places, along)
