"""The builtin functions, and those of `operator`, `functools` and `dataclasses` that compile."""

import bisect
import copy
import dataclasses
import functools
import heapq
import io
import itertools
import operator
from collections.abc import Sequence
from functools import partial

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import dialect
from plait.frontends.numpy.libraries import Behaviour, behaviour_of
from plait.frontends.python import arithmetic, array_likes, collecting, maths, operators, sequences
from plait.frontends.python.arithmetic import Operator, as_size, as_value
from plait.frontends.python.attributes import collection_method, get_attribute, set_attribute
from plait.frontends.python.branching import choose, dispatch
from plait.frontends.python.bridge import through
from plait.frontends.python.context import Context
from plait.frontends.python.equality import matches, sorts_before
from plait.frontends.python.expressions import OPERATORS
from plait.frontends.python.formatting import as_now
from plait.frontends.python.iteration import POSITIONAL, known_items, lazy
from plait.frontends.python.maths import Rule
from plait.frontends.python.messages import as_text, rendered, unknowns
from plait.frontends.python.objects import (
    BINARY,
    Bound,
    Box,
    Fields,
    GuardedObject,
    Lazy,
    Range,
    Row,
    TaggedUnion,
    Text,
    is_array,
    is_collection,
    is_number,
    is_python_real,
    is_static,
    type_of,
    walk,
)
from plait.frontends.python.prelude import arrays, containers, iterables, numbers
from plait.frontends.python.promotion import blended, converted, is_lossless, may_be_python_int
from plait.frontends.python.resuming import code_of, steppable, stepping_iterator
from plait.frontends.python.showing import output
from plait.frontends.python.stepping import can_step, following, iterator_of, step
from plait.frontends.traced.errors import evaluated, is_program_error
from plait.frontends.traced.values import Abstract, Scalar, python_type
from plait.ir import sizes
from plait.ir.assumptions import Undecidable
from plait.ops import elementwise as ew
from plait.runtime.plan import FailureKind

_OF_COPIES = ("_nested", "_subsets")


def _by_type(rule: Rule) -> Rule:
    """Lifts a rule over tagged unions, so that it sees one type for each argument."""
    return lambda context, *args: operators.for_each_type(context, partial(rule, context), *args)


def _number(context: Context, x: Abstract, wanted: type) -> Abstract:
    if is_array(x):
        return dialect.item(context.trace, x)
    if isinstance(x, Box | GuardedObject | Text | str):
        raise CompileError(f"cannot compile converting a {type_of(x).__name__} to a number")
    if not is_number(x) or (wanted is not complex and np.dtype(python_type(x)).kind == "c"):
        raise TypeError(f"cannot convert a {type_of(x).__name__} to {wanted.__name__}")
    return x


def _int(context: Context, x: Abstract) -> Abstract:
    x = _number(context, x, int)
    if not isinstance(x, Scalar):
        return x if isinstance(x, sizes.Expr) else int(x)
    if x.term.dtype.is_float:
        return arithmetic.truncated(context.trace, x.term)
    return as_size(context.trace, Scalar(bool, x.term) if x.type is np.bool_ else x)


def _float(context: Context, x: Abstract) -> Abstract:
    if isinstance(x, TaggedUnion) and not is_lossless(x):
        return _by_type(_float)(context, x)
    x = blended(context.trace, x) if isinstance(x, TaggedUnion) else x
    return converted(context.trace, _number(context, x, float), float)


def _complex(context: Context, real: Abstract, imag: Abstract = 0.0) -> Abstract:
    a, b = (converted(context.trace, _number(context, x, complex), complex) for x in (real, imag))
    assert a.imaginary and b.imaginary
    if np.dtype(python_type(imag)).kind == "c":
        return Scalar(complex, a.term - b.imaginary, a.imaginary + b.term)
    is_complex = is_array(real) or np.dtype(python_type(real)).kind == "c"
    return Scalar(complex, a.term, a.imaginary + b.term if is_complex else b.term)


def _index(context: Context, x: Abstract) -> sizes.Size:
    return as_size(context.trace, dialect.item(context.trace, x) if is_array(x) else x)


def _round(context: Context, x: Abstract, ndigits: Abstract = None) -> Abstract:
    if isinstance(x, TaggedUnion) and ndigits is not None and may_be_python_int(x):
        return dispatch(context.trace, x, lambda option: _round(context, option, ndigits))
    if isinstance(x, TaggedUnion):
        return _by_type(_round)(context, x, ndigits)
    is_float = is_number(x) and np.dtype(python_type(x)).kind == "f"
    if ndigits is None and is_number(x):
        return _int(context, Scalar(x.type, x.term.apply(ew.ROUND)) if is_float else x)
    if is_python_real(x):
        return context.call(numbers.rounded if is_float else numbers.rounded_integer, x, ndigits)
    return context.call(np.round, x, ndigits)


def _power(context: Context, base: Abstract, exp: Abstract, mod: Abstract = None) -> Abstract:
    if mod is None:
        return operators.binary(context, operator.pow, base, exp)
    return context.call(numbers.modular_power, base, exp, mod)


def _extreme(beats: Operator, context: Context, *args: Abstract, **options: Abstract) -> Abstract:
    if len(args) == 1 or options:
        return context.call(
            iterables.extreme, beats, args[0] if len(args) == 1 else args, **options
        )
    return functools.reduce(partial(_better, context, beats), args)


def _better(context: Context, beats: Operator, best: Abstract, other: Abstract) -> Abstract:
    if all(type(x) in (int, sizes.Expr) and arithmetic.fits(x) for x in (best, other)):
        size = (sizes.minimum if beats is operator.lt else sizes.maximum)(best, other)
        if arithmetic.is_simple(size):
            return size
    wins = operators.truth(context, operators.binary(context, beats, other, best))
    return choose(context.trace, wins, lambda: other, lambda: best)


def _range(context: Context, *args: Abstract) -> Range:
    range(*(1 for _ in args))  # raises if they are too few or too many
    ends = [_index(context, x) for x in args]
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    moves = arithmetic.compare(context.trace, operator.ne, step, 0)
    arithmetic.require(context.trace, moves, FailureKind.VALUE, "range() arg 3 must not be zero")
    return Range(None, (start, stop, step))


def _is_generator(x: Abstract) -> bool:
    return isinstance(x, Lazy) and x.head not in POSITIONAL


def _can_run_ahead(x: Abstract) -> bool:
    """Whether a generator is one of `itertools` that copies its sources when it is made."""
    code = code_of(x)
    return code is not None and not code.owner and code.definition.name in _OF_COPIES


def _iterable(context: Context, x: Abstract) -> Abstract:
    """A table or a deque has no positions that a loop could count."""
    return context.call(iter, x) if is_collection(x) else x


def _is_computed(x: Abstract) -> bool:
    """Whether taking an item of it may run the program's code."""
    return any(
        isinstance(part, Lazy) and (_is_generator(part) or part.head is map) for part in walk(x)
    )


def _in_turns(
    context: Context, head: Abstract, first: Sequence[Abstract], given: Sequence[Abstract]
) -> Abstract:
    """`zip` or `map`, which interleave their sources until one is exhausted."""
    trace, given = context.trace, [_iterable(context, x) for x in given]
    if not any(map(_is_computed, given)) or (len(given) == 1 and not _is_generator(given[0])):
        return lazy(trace, head, *first, *given)
    given = [
        context.call(iter, x) if not (isinstance(x, Lazy) or can_step(x)) else x for x in given
    ]
    drivers = [n for n, x in enumerate(given) if not can_step(x)]
    for n in drivers[:] if len(drivers) > 1 else ():
        if _can_run_ahead(given[n]):
            given[n] = context.call(iterables.to_list, given[n])
            drivers.remove(n)
    if len(drivers) > 1:
        resumed = {x: steppable(context, x) for x in dict.fromkeys(given[n] for n in drivers)}
        given = [resumed[x] if n in drivers else x for n, x in enumerate(given)]
        drivers = [n for n in drivers if not can_step(given[n])]
    if len(drivers) > 1:
        raise CompileError("these two generators cannot take turns. Make a list of one.")
    if not drivers:
        return lazy(trace, head, *first, *(context.call(iter, x) for x in given))
    before, after = (
        tuple(context.call(iter, x) for x in xs)
        for xs in (given[: drivers[0]], given[drivers[0] + 1 :])
    )
    rows = context.call(iterables.zipped, before, given[drivers[0]], after)
    return context.call(iterables.applied_to_rows, *first, rows) if first else rows


def _map(context: Context, function: Abstract, *given: Abstract) -> Abstract:
    if len(given) == 1 and _is_generator(given[0]):
        return context.call(iterables.applied, function, *given)
    return _in_turns(context, map, [function], given)


def _zip(context: Context, *given: Abstract, strict: Abstract = False) -> Abstract:
    if strict is not False:
        given = tuple(_iterable(context, x) for x in given)
        if any(isinstance(x, Lazy) for x in given):
            iterators = tuple(context.call(iter, steppable(context, x)) for x in given)
            return context.call(iterables.stepped_strictly, iterators)
        first, *lengths = (operators.length(context, x) for x in given)
        if any(
            arithmetic.compare(context.trace, operator.eq, first, n) is not True for n in lengths
        ):
            return context.call(iterables.zipped_strictly, given)
    return _in_turns(context, zip, [], given)


def _enumerate(context: Context, iterable: Abstract, start: Abstract = 0) -> Abstract:
    if _is_generator(iterable := _iterable(context, iterable)):
        return context.call(iterables.numbered, iterable, start)
    return lazy(context.trace, enumerate, iterable, start)


def _reversed(context: Context, items: Abstract) -> Abstract:
    if is_collection(items):
        return context.call(collection_method(items, "__reversed__"))
    return lazy(context.trace, reversed, items)


def _is_instance(context: Context, x: Abstract, kinds: Abstract) -> Abstract:
    def test(option: Abstract) -> bool:
        if not is_static(kinds):
            raise CompileError("cannot compile this `isinstance`")
        return issubclass(type_of(option), kinds)

    return as_value(x.is_among(test)) if isinstance(x, TaggedUnion) else test(x)


def _get_attribute(context: Context, x: Abstract, name: str, *default: Abstract) -> Abstract:
    try:
        return get_attribute(context, x, name)
    except AttributeError as error:
        if not (default and is_program_error(error)):
            raise
        return default[0]


def _has_attribute(context: Context, x: Abstract, name: str) -> bool:
    return hasattr(type_of(x), name) or _get_attribute(context, x, name, ...) is not ...


def _replace(context: Context, instance: Abstract, /, **changes: Abstract) -> Abstract:
    kind = type_of(instance)
    names = (field.name for field in dataclasses.fields(kind) if field.init)
    kept = {name: get_attribute(context, instance, name) for name in names if name not in changes}
    return context.call(kind, **kept, **changes)


def _unchanging(context: Context, x: Abstract) -> Abstract:
    """What `copy` may hand on as it is. A deep copy of other things keeps their sharing."""
    if any(isinstance(part, Box | GuardedObject | Row) or is_array(part) for part in walk(x)):
        raise CompileError(
            "`copy` compiles for arrays, lists and dicts, and `deepcopy` only if their items "
            "cannot change. Copy the parts one by one."
        )
    return x


def _vectorize(context: Context, *args: Abstract, **options: Abstract) -> Abstract:
    if len(args) > 2 or options.keys() - {"pyfunc", "otypes"}:
        raise CompileError(
            "`np.vectorize` compiles with no option but `otypes`. Make it outside the function."
        )
    if not args and "pyfunc" not in options:  # as a decorator
        return Bound(None, (arrays.vectorize, (), Fields.of(options)))
    return context.call(arrays.vectorize, *args, **options)


def _print(context: Context, *args: Abstract, **options: Abstract) -> Abstract:
    args = tuple(map(as_text, args))

    @functools.wraps(print)
    def show(*values: object, **plain_options: Abstract) -> None:
        remaining = iter(values)
        print(*rendered(args, lambda _: next(remaining)), **plain_options)

    has_text = any(isinstance(x, Text) for x in args)
    return call_library(
        context, show if has_text else print, unknowns(args) if has_text else args, options
    )


def call_library(
    context: Context, function: Abstract, args: Sequence[Abstract], kwargs: dict[str, Abstract]
) -> Abstract:
    def work(plain: Abstract, given: Abstract, *values: Abstract) -> Abstract:
        call = output if behaviour_of(plain) is Behaviour.OUTPUT else dialect.call
        return call(context.trace, plain, given, dict(zip(kwargs, values, strict=True)))

    if isinstance(function, GuardedObject):
        function = context.captures.boundary.fix(function.given)
    args = array_likes.converted(context, function, args)
    if behaviour_of(function) is Behaviour.OUTPUT:
        args, kwargs = (
            _shown(context, tuple(args)),
            {k: _shown(context, x) for k, x in kwargs.items()},
        )
    return through(context, work, function, tuple(args), *kwargs.values())


def _shown(context: Context, value: Abstract) -> Abstract:
    """An outside object as itself, for Python to print, or to print to, as the program runs."""
    if isinstance(value, GuardedObject):
        context.shows_objects |= not issubclass(value.type, io.IOBase)
        return context.captures.boundary.fix(value.given)
    return tuple(_shown(context, x) for x in value) if type(value) is tuple else value


def _of_known(function: Operator) -> Rule:
    def rule(context: Context, x: Abstract) -> Abstract:
        if not is_static(x):
            raise Undecidable(f"`{function.__name__}` needs its argument at compile time")
        return evaluated(function, x)

    return rule


def _refused(name: str, remedy: str) -> Rule:
    def rule(*args: Abstract, **kwargs: Abstract) -> None:
        raise CompileError(f"cannot compile `{name}`. {remedy}")

    return rule


def _operation(op: Abstract) -> Rule:
    is_unary = op in (operator.neg, operator.pos, operator.invert, operator.abs)
    return lambda context, *args: (operators.unary if is_unary else operators.binary)(
        context, op, *args
    )


def _in_place(op: Abstract) -> Rule:
    return lambda context, a, b: operators.in_place(context, op, a, b)


_REFUSED: dict[Abstract, str] = {
    **dict.fromkeys(
        (eval, exec, globals, locals, vars, id, super), "Do that outside the function."
    ),
}

_LAZY = (filter, np.ndindex, np.ndenumerate, *(f for f in vars(itertools).values() if callable(f)))
_MAKERS = (functools.partial, copy.copy, copy.deepcopy, np.fromiter, np.piecewise, np.vectorize)
NEVER_FOLDED = (
    *_LAZY,
    *POSITIONAL,
    *_MAKERS,
    *collecting.MAKERS,
    dict,
    iter,
    iterables.stepping_iterator,
    next,
    print,
    getattr,
    hasattr,
    setattr,
    *_REFUSED,
)
"""Even with known arguments, these are not simply called."""

RULES: dict[object, Rule] = {
    **maths.RULES,
    array_likes.to_numpy: array_likes.to_numpy,
    **collecting.RULES,
    **{op: _operation(op) for op in (*OPERATORS.values(), operator.abs, divmod)},
    **{
        getattr(operator, name): _in_place(op)
        for op in OPERATORS.values()
        if hasattr(operator, name := f"i{op.__name__.strip('_')}")
    },
    abs: _operation(operator.abs),
    bool: lambda context, x: as_value(operators.truth(context, x)),
    int: _by_type(_int),
    float: _float,
    complex: _by_type(_complex),
    str: lambda context, x: Text((str.format, "{}"), (as_text(as_now(context, x)),)),
    bin: lambda context, x: Text(BINARY, (_index(context, x),)),
    **{f: _by_type(_of_known(f)) for f in (ord, chr)},
    round: _round,
    pow: _power,
    min: partial(_extreme, operator.lt),
    max: partial(_extreme, operator.gt),
    len: operators.length,
    range: _by_type(_range),
    slice: lambda context, *ends: slice(*ends),
    tuple: _by_type(lambda context, items: tuple(known_items(context, items))),
    iter: iterator_of,
    next: following,
    iterables.step: _by_type(step),
    iterables.stepping_iterator: stepping_iterator,
    iterables.matches: matches,
    iterables.sorts_before: sorts_before,
    zip: _zip,
    map: _map,
    enumerate: _enumerate,
    reversed: _reversed,
    isinstance: _is_instance,
    issubclass: _refused("issubclass", "It needs its classes at compile time."),
    type: _by_type(lambda context, x: type_of(x)),
    callable: _by_type(lambda context, x: "__call__" in dir(type_of(x))),
    getattr: _get_attribute,
    hasattr: _by_type(_has_attribute),
    setattr: set_attribute,
    print: _print,
    operator.index: _by_type(_index),
    operator.getitem: operators.get_item,
    operator.setitem: operators.set_item,
    operator.not_: lambda context, x: as_value(operators.negated(operators.truth(context, x))),
    functools.partial: lambda context, f, *args, **named: Bound(None, (f, args, Fields.of(named))),
    dataclasses.replace: _replace,
    np.vectorize: _vectorize,
    containers.unchanging: _unchanging,
    containers.push: lambda context, *args: sequences.push(context.trace, *args),
    containers.drop_last: lambda context, items: sequences.drop_last(context.trace, items),
    **{f: _refused(f.__name__, remedy) for f, remedy in _REFUSED.items()},
    frozenset: lambda context, x: frozenset(
        sequences.fixed_key(context.trace, item) for item in known_items(context, x)
    ),
}

WRITTEN_IN_PYTHON: dict[object, object] = {
    **maths.WRITTEN_IN_PYTHON,
    list: iterables.to_list,
    dict: iterables.to_dict,
    sum: iterables.total,
    any: iterables.any_true,
    all: iterables.all_true,
    filter: iterables.filtered,
    sorted: iterables.in_order,
    functools.reduce: iterables.reduced,
    np.apply_along_axis: arrays.along_axis,
    np.fromiter: arrays.from_iterator,
    np.piecewise: arrays.piecewise,
    itertools.product: iterables.combined,
    itertools.combinations: iterables.combinations,
    itertools.combinations_with_replacement: iterables.multisets,
    itertools.permutations: iterables.permutations,
    itertools.chain: iterables.chained,
    itertools.count: iterables.counted,
    itertools.accumulate: iterables.accumulated,
    itertools.pairwise: iterables.pairwise,
    np.ndindex: iterables.indices,
    np.ndenumerate: iterables.elements,
    bisect.bisect_left: containers.bisect_left,
    bisect.bisect_right: containers.bisect_right,
    copy.copy: containers.shallow_copy,
    copy.deepcopy: containers.deep_copy,
    heapq.heappush: containers.heap_push,
    heapq.heappop: containers.heap_pop,
    heapq.heapify: containers.heapify,
    heapq.heappushpop: containers.heap_push_pop,
    heapq.heapreplace: containers.heap_replace,
    heapq.nsmallest: containers.smallest,
    heapq.nlargest: containers.largest,
    bisect.insort_left: containers.insort_left,
    bisect.insort_right: containers.insort_right,
}
