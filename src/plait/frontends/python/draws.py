"""Random numbers: calls of generators' methods and constructors.

The caller's generators are lent to the call (`runtime/generators.py`). One that the program makes
is a tensor. A method or an argument that has no native form is left to a call in Python.
"""

import inspect
import operator
import random
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from plait.errors import CompileError
from plait.frontends.calls.guarded import Guarded
from plait.frontends.numpy import dialect, generators
from plait.frontends.numpy.arrays import Array
from plait.frontends.numpy.routines import distributions
from plait.frontends.numpy.routines.calling import require_all, require_bound
from plait.frontends.numpy.routines.streams import Stream, new_generator
from plait.frontends.numpy.tensors import Untranslated
from plait.frontends.python.bridge import through
from plait.frontends.python.context import Arguments, Context, Keywords
from plait.frontends.python.objects import (
    GuardedObject,
    Range,
    TaggedUnion,
    is_array,
    is_list,
    type_of,
)
from plait.frontends.python.prelude import routines
from plait.frontends.traced.trace import Slot
from plait.frontends.traced.values import Abstract, Method, Scalar
from plait.ir.sizes import LARGEST, Size
from plait.ir.types import DType
from plait.runtime.failures import raising
from plait.runtime.generators import MAX_GENERATORS, can_lend

_TABLE = "lent generators"
_MAX_SAMPLED = 21


def call(context: Context, function: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
    """`function` is a `Method` of a generator, or something of which `is_random` holds."""
    trace, names = context.trace, list(kwargs)
    if not isinstance(function, Method | GuardedObject):
        function = context.captures.held(function)
    native = _native_form(context, function)
    if isinstance(native, partial) and native.args[-1] is np.random.default_rng:
        seeds = [*args, *(x for name, x in kwargs.items() if name == "seed")]
        if len(seeds) == len(args) + len(kwargs) == 1 and _is_generator(seeds[0]):
            return seeds[0]
    if isinstance(native, partial) and native.func in PYTHON_METHODS.values():
        try:
            return _apply(native, args, kwargs)
        except Untranslated:
            native = None

    def work(given: Arguments, *values: Abstract) -> Abstract:
        named = dict(zip(names, values, strict=True))
        try:
            if native:
                return _apply(native, given, named)
        except Untranslated:
            pass
        if isinstance(function, Method):
            return dialect.call_method(trace, function.receiver, function.name, given, named)
        return dialect.call(trace, _fixed(context, function), given, named)

    return through(context, work, tuple(args), *kwargs.values())


def _is_generator(value: Abstract) -> bool:
    return isinstance(value, GuardedObject | Array) and type_of(value) is np.random.Generator


def _fixed(context: Context, function: Abstract) -> Abstract:
    is_outside = isinstance(function, GuardedObject)
    return context.captures.boundary.fix(function.given) if is_outside else function


def _apply(native: Callable[..., Abstract], args: Arguments, kwargs: Keywords) -> Abstract:
    try:
        inspect.signature(native).bind(*args, **kwargs)
    except TypeError as error:
        raise Untranslated(str(error)) from None
    return native(*args, **kwargs)


def _native_form(context: Context, function: Abstract) -> Callable[..., Abstract] | None:
    """Each `rng.normal` is a new object, so it is its name and its owner that are guarded."""
    captures, boundary = context.captures, context.captures.boundary
    name: Abstract
    if isinstance(function, Method):
        owner, name = function.receiver, function.name
    elif isinstance(function, GuardedObject) and hasattr(
        captures.object(function.given), "__self__"
    ):
        parts = (boundary.attribute(function.given, x) for x in ("__self__", "__name__"))
        owner, name = (captures.value(x) if x else None for x in parts)
    elif name := generators.global_method(plain := _fixed(context, function)) or "":
        owner = captures.held(generators.GLOBAL)
    else:
        return partial(new_generator, context.trace, plain)
    kind = type_of(owner)
    spawns = name == "spawn" and isinstance(owner, GuardedObject) and kind is np.random.Generator
    if spawns and type(boundary.fix(owner.given).bit_generator) is not np.random.PCG64:
        raise CompileError("compiled code holds only generators whose bits are a PCG64")
    methods = PYTHON_METHODS if kind is random.Random else distributions.METHODS.get(kind, {})
    if name not in methods:
        return None
    stream = (
        _lent(context, owner.given) if isinstance(owner, GuardedObject) else Stream(kind, owner)
    )
    return stream and partial(methods[name], *[context] * (kind is random.Random), stream)


def _lent(context: Context, generator: Guarded) -> Stream | None:
    trace, captures = context.trace, context.captures
    plain = captures.object(generator)
    if not can_lend(plain) or len(captures.boundary.lent) == MAX_GENERATORS:
        return None
    table, place = captures.boundary.lend(generator)
    slot = trace.regions[0].memo.setdefault(_TABLE, Slot(_TABLE))  # so recursions pass it on
    assert isinstance(slot, Slot)
    trace.initial.setdefault(slot, captures.value(table))
    return Stream(type(plain), trace.load(slot), place, captures.value(generator))


# Python's `random`. Its methods are arithmetic on Python's numbers, around a few kinds of draw.


def _real(stream: Stream, routine: str) -> Scalar:
    return Scalar(float, stream.each(f"plait:{routine}", (), DType.FLOAT64))


def _below(stream: Stream, limit: Size) -> Size:
    trace = stream.trace
    return trace.size(stream.each("plait:python_below", (), DType.INT64, limit), 0, LARGEST - 1)


def _require(kinds: tuple[type, ...], *values: Abstract) -> None:
    require_bound("plait:python_below")
    for value in values:
        options = value.options if isinstance(value, TaggedUnion) else (value,)
        if any(type_of(x) not in kinds or (type(x) is int and abs(x) > LARGEST) for x in options):
            raise Untranslated("these arguments")


def _affine(context: Context, shift: Abstract, x: Abstract, scale: Abstract) -> Abstract:
    return context.call(operator.add, shift, context.call(operator.mul, x, scale))


def _normal(
    routine: str, context: Context, stream: Stream, mu: Abstract = 0.0, sigma: Abstract = 1.0
) -> Abstract:
    _require(_REALS, mu, sigma)
    return _affine(context, mu, _real(stream, routine), sigma)


def _gauss(context: Context, stream: Stream, mu: Abstract = 0.0, sigma: Abstract = 1.0) -> Abstract:
    return _normal("python_gauss", context, stream, mu, sigma)


def _normalvariate(
    context: Context, stream: Stream, mu: Abstract = 0.0, sigma: Abstract = 1.0
) -> Abstract:
    return _normal("python_normal", context, stream, mu, sigma)


def _uniform(context: Context, stream: Stream, a: Abstract, b: Abstract) -> Abstract:
    _require(_REALS, a, b)
    span = context.call(operator.sub, b, a)
    return _affine(context, a, span, _real(stream, "python_uniform"))


def _expovariate(context: Context, stream: Stream, lambd: Abstract) -> Abstract:
    _require(_REALS, lambd)
    return context.call(operator.truediv, _real(stream, "legacy_exponential"), lambd)


def _randrange(
    context: Context, stream: Stream, start: Abstract, stop: Abstract = None
) -> Abstract:
    trace, ends = context.trace, (0, start) if stop is None else (start, stop)
    _require((int,), *ends)
    if any(isinstance(x, TaggedUnion) for x in ends):
        raise Untranslated("these arguments")
    width = context.call(operator.sub, ends[1], ends[0])
    if stop is None:
        require_all(trace, trace.integer(width) > 0, ValueError, "empty range for randrange()")
    elif sys.version_info >= (3, 12):
        message = raising(ValueError, "empty range in randrange({}, {})")
        trace.require(trace.integer(width) > 0, *message, *ends)
    else:
        context.call(routines.require_range, *ends, width)
    return context.call(operator.add, ends[0], _below(stream, width))


def _randint(context: Context, stream: Stream, a: Abstract, b: Abstract) -> Abstract:
    _require((int,), a, b)
    return _randrange(context, stream, a, context.call(operator.add, b, 1))


def _getrandbits(context: Context, stream: Stream, k: Abstract, /) -> Abstract:
    if type(k) is not int or not 0 <= k < 64:
        raise Untranslated("this number of bits")
    return context.trace.size(stream.each("plait:python_bits", (), DType.INT64, k), 0, 2**k - 1)


def _choice(context: Context, stream: Stream, seq: Abstract) -> Abstract:
    require_bound("plait:python_below")
    if not (is_list(seq) or is_array(seq) or isinstance(seq, tuple | Range)):
        raise Untranslated("this sequence")
    trace, count = context.trace, context.call(len, seq)
    require_all(trace, trace.integer(count) > 0, IndexError, "Cannot choose from an empty sequence")
    return context.call(operator.getitem, seq, _below(stream, count))


def _shuffle(context: Context, stream: Stream, x: Abstract) -> None:
    require_bound("plait:python_below")
    if not (is_list(x) or (isinstance(x, Array) and x.ndim == 1)):
        raise Untranslated("this sequence")
    context.call(routines.shuffle, stream.generator, x)


def _sample(context: Context, stream: Stream, population: Abstract, k: Abstract) -> Abstract:
    require_bound("plait:python_below")
    is_sequence = is_list(population) or isinstance(population, tuple | Range)
    if not (is_sequence and type(k) is int and 0 <= k <= _MAX_SAMPLED):
        raise Untranslated("this population, or this many items")
    return context.call(routines.sample, stream.generator, population, tuple(range(k)))


def _seed(context: Context, stream: Stream, a: Abstract = None) -> None:
    _require((int, type(None)), a)
    if isinstance(a, TaggedUnion | Array):
        raise Untranslated("this seed")
    stream.seed(a)


def _random(context: Context, stream: Stream) -> Abstract:
    return _real(stream, "python_uniform")


_REALS = (int, float, np.float64, np.float32, np.int64)
PYTHON_METHODS: dict[str, Callable[..., Abstract]] = {
    "choice": _choice,
    "expovariate": _expovariate,
    "gauss": _gauss,
    "getrandbits": _getrandbits,
    "normalvariate": _normalvariate,
    "randint": _randint,
    "random": _random,
    "randrange": _randrange,
    "sample": _sample,
    "seed": _seed,
    "shuffle": _shuffle,
    "uniform": _uniform,
}
