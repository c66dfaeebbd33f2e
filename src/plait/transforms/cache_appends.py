"""Lowers KV-cache appends (`CacheAppend`) to ordinary ops.

    cache_append(past, new, starts)    becomes    where(token < starts, pad(past), gather(new))

That builds a new tensor. `append_into` instead scatters into a store with spare room, for a cache
that grows in place.
"""

from collections.abc import Callable, Sequence
from functools import partial

from plait.ir.assumptions import Assumptions
from plait.ir.builder import Builder
from plait.ir.graph import Graph, Node, Value
from plait.ir.rewriting import map_regions, replay, rewrite
from plait.ir.sizes import Size, maximum, minimum
from plait.ops.assembling import Pad
from plait.ops.composites.branches import branch
from plait.ops.composites.indexing import take
from plait.ops.composites.reductions import reduce
from plait.ops.composites.tracer import Tracer, TracingBuilder, clip, where
from plait.ops.elementwise import MAXIMUM
from plait.ops.updates import CacheAppend, Scatter


def expand_cache_appends(graph: Graph) -> Graph:
    def expand(builder: Builder, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not isinstance(node.op, CacheAppend):
            return None
        return _compose(builder, partial(_as_new, node.op.length), inputs)[0]

    if not graph.has(CacheAppend):
        return graph
    return rewrite(map_regions(graph, expand_cache_appends), expand)


def append_into(builder: Builder, length: Size, *inputs: Value) -> list[Value]:
    """`(store, ends, new, starts)` gives the next store and ends.

    The store holds the past, and only zeros from each row's end on. It is copied only if it is
    full, or if a row gets shorter, as after a padded prompt.
    """
    return _compose(builder, partial(_in_store, length), inputs)


def _as_new(length: Size, past: Tracer, new: Tracer, starts: Tracer) -> list[Tracer]:
    batch, heads, tokens, size = new.shape
    place = new.composer.iota(length).along(2, 4) - starts.along(0, 4)
    first = new.composer.iota(batch * heads).reshape((batch, heads, 1, 1)) * tokens
    rows = (first + clip(place, 0, tokens - 1)).reshape((batch, heads, length))
    moved = where(place < tokens, take(new.reshape((batch * heads * tokens, size)), rows, 0), 0)
    kept = _longer(past, length - past.shape[2]) if past.shape[2] != 0 else 0
    return [where(place < 0, kept, moved)]


def _in_store(
    length: Size, store: Tracer, ends: Tracer, new: Tracer, starts: Tracer
) -> list[Tracer]:
    batch, heads, tokens, size = new.shape
    is_full = minimum(maximum(length - store.shape[2], 0), 1)

    def renewed() -> list[Tracer]:
        longer = _longer(store, is_full * length)
        place = new.composer.iota(longer.shape[2]).along(2, 4)
        return [where(place < starts.along(0, 4), longer, 0)]

    is_due = reduce(MAXIMUM, starts + tokens < ends, [0]).reshape(()) | (ends.like(is_full) > 0)
    (target,) = branch(is_due, [lambda: [store], renewed])
    first = new.composer.iota(batch * heads).reshape((batch, heads)) * target.shape[2]
    offsets = ((first + starts.along(0, 2)) * size).reshape([batch * heads])
    target = target.apply(Scatter(), new.reshape((batch * heads, tokens * size)), offsets)
    return [target, starts + tokens]


def _longer(x: Tracer, tokens: Size) -> Tracer:
    return x.apply(Pad(((0, 0), (0, 0), (0, tokens), (0, 0))), x.like(0))


def _compose(
    builder: Builder, function: Callable[..., Sequence[Tracer]], inputs: Sequence[Value]
) -> list[Value]:
    composer = TracingBuilder(Assumptions())
    composer.origin = builder.origin
    results = function(*(Tracer(composer, composer.parameter("", x.type)) for x in inputs))
    return replay(composer.finish([result.value for result in results]), inputs, builder)
