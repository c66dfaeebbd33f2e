"""Python's operators, dispatched on the types of their operands."""

import dataclasses
import operator
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import dialect
from plait.frontends.numpy.arrays import Array
from plait.frontends.python import arithmetic, array_likes, sequences, sparse
from plait.frontends.python.arithmetic import COMPARISONS, Operator, as_value
from plait.frontends.python.attributes import class_attribute, collection_method
from plait.frontends.python.branching import Truth, dispatch
from plait.frontends.python.bridge import entries, imported, through, viewed
from plait.frontends.python.context import Context
from plait.frontends.python.formatting import as_now
from plait.frontends.python.libraries import is_library
from plait.frontends.python.objects import (
    COPY,
    IN_FUNCTION,
    PYTHON_NUMBERS,
    Box,
    DictView,
    Fields,
    GuardedObject,
    Members,
    NeedsGeneralForm,
    Range,
    Row,
    TaggedUnion,
    Text,
    bound,
    has_known_keys,
    identity,
    is_array,
    is_collection,
    is_dict,
    is_list,
    is_number,
    is_python_real,
    is_static,
    type_name,
    type_of,
    walk,
    write,
)
from plait.frontends.python.prelude import containers, iterables
from plait.frontends.python.promotion import (
    blended,
    blends_with,
    has_numpy_type,
    has_one_dtype,
    is_lossless,
    like_operands,
    may_be_python_int,
)
from plait.frontends.python.protocols import on_class
from plait.frontends.python.sharing import ordering, searching
from plait.frontends.python.stand_ins import during, performs
from plait.frontends.python.unique_fields import possible_nans
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import NAN_ORDER, Fault, PendingOperation
from plait.frontends.traced.values import Abstract, Dynamic, Scalar, python_type
from plait.ir.sizes import Expr
from plait.ir.types import DType
from plait.ops import elementwise as ew
from plait.ops.composites.tracer import Tracer, elementwise
from plait.runtime.plan import FailureKind

_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)
_UNLIKE_FOR_INTS = (operator.pow, operator.lshift, operator.rshift)  # even with no overflow
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def for_each_type(context: Context, work: Callable[..., Abstract], *values: Abstract) -> Abstract:
    """Dispatches on each tagged union among the values, so `work` sees only plain types."""
    for either in values:
        if isinstance(either, TaggedUnion):

            def given(option: Abstract, either: TaggedUnion = either) -> Abstract:
                return for_each_type(context, work, *(option if x is either else x for x in values))

            if has_one_dtype(either):
                return given(blended(context.trace, either))
            return dispatch(context.trace, either, given)
    return work(*values)


@performs()
def binary(context: Context, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    trace = context.trace
    if isinstance(a, TaggedUnion) or isinstance(b, TaggedUnion):
        return _with_unions(context, op, a, b)
    if any(isinstance(x, DictView | Members) for x in (a, b)):
        sites = frozenset(site for x in (a, b) if isinstance(x, Members) for site in x.sites)
        raise NeedsGeneralForm("cannot compile an operator on this set, or on a dict's view", sites)
    if (is_collection(a) or is_collection(b)) and a is not None and b is not None:
        return _between_collections(context, op, a, b)
    if context.is_sorting and op in (operator.lt, operator.gt):
        for x in (*possible_nans(a), *possible_nans(b)):
            is_ordered = ~x.term.is_nan() if isinstance(x, Scalar) else False
            arithmetic.require(trace, is_ordered, FailureKind.VALUE, NAN_ORDER)
    if is_static(a) and is_static(b):
        return imported(trace, evaluated(op, a, b))
    if is_python_real(a) and is_python_real(b):
        return arithmetic.binary(trace, op, a, b)
    if sparse.is_product(op, a, b):
        return sparse.product(context, a, b)
    name = op.__name__.strip("_")
    _require_usual_turns(a, b, name)
    for this, that, method in ((a, b, name), (b, a, _MIRRORED.get(name, f"r{name}"))):
        if found := _special(context, this, method):
            return _implemented(context.call(found, that))
    if any(is_array(x) for x in (a, b)) or (is_number(a) and is_number(b)):
        return through(context, partial(dialect.operate, trace, op), a, b)
    return _between_containers(context, op, a, b)


def in_place(context: Context, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    name = f"i{op.__name__.strip('_')}"
    if isinstance(a, TaggedUnion) and not a.blend:
        return dispatch(context.trace, a, lambda option: in_place(context, op, option, b))
    if is_collection(a):
        return context.call(collection_method(a, f"__{name}__", type_of(b)), b)
    if is_array(a) and not issubclass(type_of(a), np.generic):
        work = partial(dialect.operate, context.trace, function := getattr(operator, name))
        during(context.trace, PendingOperation(function, (a, b), {}), through, context, work, a, b)
        return a
    if is_list(a) and op in (operator.add, operator.mul):
        context.call(containers.extend if op is operator.add else containers.repeat_in_place, a, b)
        return a
    found = _special(context, a, name)
    return _implemented(context.call(found, b)) if found else binary(context, op, a, b)


@performs()
def unary(context: Context, op: Operator, x: Abstract) -> Abstract:
    if isinstance(x, TaggedUnion):
        result = for_each_type(context, partial(unary, context, op), x)
        if has_one_dtype(x) and may_be_python_int(x):
            arithmetic.require_no_wrap(context.trace, op, has_numpy_type(x), x.blend)
        return like_operands(context.trace, result, x) if has_one_dtype(x) else result
    if is_static(x):
        return evaluated(op, x)
    if is_python_real(x):
        return arithmetic.unary(context.trace, op, x)
    if isinstance(x, Dynamic):
        return dialect.operate(context.trace, op, x)
    if found := _special(context, x, op.__name__):
        return context.call(found)
    raise TypeError(f"bad operand type for {op.__name__}: '{type_of(x).__name__}'")


@performs(bool)
def truth(context: Context, x: Abstract) -> Truth:
    trace = context.trace
    if isinstance(x, TaggedUnion):
        if is_lossless(x):
            return truth(context, x.blend)
        return truth(context, dispatch(trace, x, lambda option: as_value(truth(context, option))))
    if isinstance(x, Scalar):
        if x.term.dtype is DType.BOOL:
            return x.term
        real, *imaginary = (elementwise(ew.NOT_EQUAL, term, 0) for term in x.parts)
        return real | imaginary[0] if imaginary else real
    if isinstance(x, Expr):
        return arithmetic.compare(trace, operator.ne, x, 0)
    if isinstance(x, Dynamic):
        return dialect.truth(trace, x)
    if isinstance(x, Text):
        raise CompileError("cannot tell whether a formatted string is empty")
    if is_collection(x):
        return truth(context, length(context, x))
    if (
        is_list(x)
        or is_dict(x)
        or isinstance(x, Range | Members | DictView)
        or _special(context, x, "len")
    ):
        found = _special(context, x, "bool")
        return truth(context, context.call(found) if found else length(context, x))
    found = _special(context, x, "bool")
    return truth(context, context.call(found)) if found else bool(x)


def negated(value: Truth) -> Truth:
    return ~value if isinstance(value, Tracer) else not value


@performs(len)
def length(context: Context, x: Abstract) -> Abstract:
    if isinstance(x, TaggedUnion):
        return for_each_type(context, partial(length, context), x)
    if has_known_keys(x):
        return len(viewed(context.trace, x))
    if is_list(x) or isinstance(x, Range):
        return sequences.length_of(context.trace, x)
    x = array_likes.as_array(context, x) if array_likes.is_array_like(x) else x
    if is_array(x):
        return dialect.length(context.trace, x)
    if isinstance(x, tuple) or is_static(x):
        return evaluated(len, x)
    if is_collection(x):
        return context.call(collection_method(x, "__len__"))
    if isinstance(x, Members):
        return len(x.head)
    return context.call(_needed(context, x, "len"))


def is_same(context: Context, a: Abstract, b: Abstract) -> Truth:
    """`a is b`."""
    for this, that in ((a, b), (b, a)):
        if isinstance(this, TaggedUnion) and that is None:
            return this.is_among(lambda option: option is None)
        if isinstance(this, TaggedUnion):
            each = partial(is_same, context, that)
            return truth(context, dispatch(context.trace, this, lambda x: as_value(each(x))))  # noqa: B023
    if a is b or type_of(a) is not type_of(b) or (is_static(a) and is_static(b)):
        return a is b or (is_static(a) and identity(a) == identity(b))
    if type_of(a) is bool:
        return truth(context, binary(context, operator.eq, a, b))
    if isinstance(a, Row) or isinstance(b, Row):
        are_alike = isinstance(a, Row) and isinstance(b, Row) and a.head is b.head
        if not are_alike and all((x.head if isinstance(x, Row) else x).given for x in (a, b)):
            context.captures.boundary.needs_rows_apart = True
        return are_alike and arithmetic.compare(context.trace, operator.eq, a.items[0], b.items[0])
    if isinstance(a, Box) and isinstance(b, Box) and not (a.given and b.given):
        is_parameter = IN_FUNCTION in context.trace.region.memo and COPY in (a.holder, b.holder)
        if is_parameter or (a.is_frozen and b.is_frozen):
            message = f"cannot tell whether these are one {type_name(a)}. Compare values."
            raise NeedsGeneralForm(message, a.sites | b.sites if a.type is list else frozenset())
        return False
    if isinstance(a, Array) and isinstance(b, Array):
        if (one := dialect.given_as(a)) and (other := dialect.given_as(b)):
            return context.captures.boundary.are_same(one, other)
        first, second = (x.planes[0].storage for x in (a, b))
        if a.form != b.form or not (first is second or first.merge or second.merge):
            return False
    if (
        isinstance(a, GuardedObject | Box)
        and isinstance(b, GuardedObject | Box)
        and a.given
        and b.given
    ):
        return context.captures.boundary.are_same(a.given, b.given)
    raise CompileError(f"cannot tell whether these are one {type_of(a).__name__}. Compare values.")


@performs(operator.contains)
def contains(context: Context, container: Abstract, item: Abstract) -> Abstract:
    trace = context.trace
    if isinstance(container, TaggedUnion):
        return dispatch(trace, container, lambda option: contains(context, option, item))
    if is_collection(container) and type_of(container) is not deque:
        return context.call(collection_method(container, "__contains__"), item)
    if has_known_keys(container):
        container = viewed(trace, container)
    elif isinstance(container, Members):
        container = container.head
    if is_static(container) and is_static(item):
        return evaluated(operator.contains, container, item)
    if isinstance(container, str | bytes):
        raise CompileError("cannot search a string for a value that the running program makes")
    if is_array(container):
        return through(context, partial(dialect.operate, trace, operator.contains), container, item)
    if found := _special(context, container, "contains"):
        return as_value(truth(context, context.call(found, item)))
    with searching(context, container, item):
        return context.call(iterables.contains, container, item)


@performs(operator.getitem)
def get_item(context: Context, x: Abstract, index: Abstract) -> Abstract:
    trace = context.trace
    if isinstance(x, TaggedUnion):
        return dispatch(trace, x, lambda option: get_item(context, option, index))
    if isinstance(x, Dynamic | np.ndarray | np.generic):
        return through(context, partial(dialect.operate, trace, operator.getitem), x, index)
    if is_collection(x):
        return context.call(collection_method(x, "__getitem__"), index)
    if isinstance(index, TaggedUnion):
        return for_each_type(context, partial(get_item, context, x), index)
    if is_dict(x):
        found = entries(trace, x)
        if isinstance(index, Scalar) or (is_number(index) and trace.assumptions.is_run_time(index)):
            return context.call(iterables.look_up, tuple(found.items()), index)
        return evaluated(operator.getitem, found, sequences.fixed_key(trace, index, x.sites))
    if type(x) is range:
        x = imported(trace, x)
    if isinstance(x, tuple) and (found := _special(context, x, "getitem")):
        return context.call(found, index)
    if is_list(x) or isinstance(x, tuple | Range | str):
        return sequences.get_item(trace, x, _plain_index(context, index))
    if isinstance(x, GuardedObject) and is_library(x.type):
        return through(context, partial(dialect.operate, trace, operator.getitem), x, index)
    if is_static(x) and is_static(index):
        return imported(trace, evaluated(operator.getitem, x, index))
    return context.call(_needed(context, x, "getitem"), index)


@performs(operator.setitem)
def set_item(context: Context, x: Abstract, index: Abstract, value: Abstract) -> None:
    trace = context.trace
    if isinstance(x, TaggedUnion):
        dispatch(trace, x, lambda option: set_item(context, option, index, value))
    elif is_array(x):
        if isinstance(value, TaggedUnion) and is_lossless(value):
            value = blended(trace, value)
        through(context, partial(dialect.operate, trace, operator.setitem), x, index, value)
    elif is_collection(x):
        context.call(collection_method(x, "__setitem__"), index, value)
    elif isinstance(index, TaggedUnion):
        for_each_type(context, lambda option: set_item(context, x, option, value), index)
    elif is_dict(x):
        key = sequences.fixed_key(trace, index, x.sites)
        write(trace, x, Fields.of({**entries(trace, x), key: value}))
    elif is_list(x):
        sequences.set_item(trace, x, _plain_index(context, index), value)
    else:
        context.call(_needed(context, x, "setitem"), index, value)


@performs(operator.delitem)
def delete_item(context: Context, x: Abstract, index: Abstract) -> None:
    if is_dict(x):
        found = entries(context.trace, x)
        evaluated(operator.delitem, found, sequences.fixed_key(context.trace, index, x.sites))
        write(context.trace, x, Fields.of(found))
    elif is_collection(x):
        context.call(collection_method(x, "__delitem__"), index)
    elif is_list(x) and isinstance(index, slice):
        set_item(context, x, index, ())
    elif is_list(x):
        sequences.checked(context.trace, index, length(context, x), sequences.NOT_ASSIGNABLE)
        context.call(containers.pop, x, index)
    else:
        context.call(_needed(context, x, "delitem"), index)


def _plain_index(context: Context, index: Abstract) -> Abstract:
    if isinstance(index, slice):
        return slice(*(_plain_index(context, x) for x in (index.start, index.stop, index.step)))
    if isinstance(index, TaggedUnion) and has_one_dtype(index):
        return blended(context.trace, index)
    return dialect.item(context.trace, index) if is_array(index) else index


def _with_unions(context: Context, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    """A binary operator on unions. It branches on a tag only if that changes the computation."""
    trace = context.trace
    are_ints = may_be_python_int(a) and may_be_python_int(b)
    are_alike = all(
        is_python_real(x) or (isinstance(x, TaggedUnion) and has_one_dtype(x)) for x in (a, b)
    )
    if are_alike and op is operator.pow:  # only Python's may raise
        return _by_type(context, op, a, b)
    if are_alike and not (are_ints and (op in _UNLIKE_FOR_INTS or _is_huge(a) or _is_huge(b))):
        x, y = (blended(trace, z) if isinstance(z, TaggedUnion) else z for z in (a, b))
        if op in _DIVISIONS:
            _require_divisor(context, op, y, a, b)
        if are_ints:
            arithmetic.require_no_wrap(trace, op, has_numpy_type(a, b), x, y)
        return like_operands(trace, binary(context, op, x, y), a, b)
    x, y = _blended_beside(context, a, b), _blended_beside(context, b, a)
    if are_ints:  # as NumPy's integers, two of Python's would wrap around
        x, y = (old if _is_numpy_integer(new) else new for old, new in ((a, x), (b, y)))
    return _by_type(context, op, x, y)


def _by_type(context: Context, op: Operator, *operands: Abstract) -> Abstract:
    def given(option: Abstract) -> Abstract:
        return binary(context, op, *(option if x is either else x for x in operands))

    either = next((x for x in operands if isinstance(x, TaggedUnion)), None)
    return dispatch(context.trace, either, given) if either else binary(context, op, *operands)


def _is_huge(x: Abstract) -> bool:
    return type(x) is int and not arithmetic.fits(x)


def _is_numpy_integer(x: Abstract) -> bool:
    return isinstance(x, Scalar) and issubclass(x.type, np.integer)


def _require_divisor(
    context: Context, op: Operator, divisor: Abstract, *operands: Abstract
) -> None:
    """Dividing by zero raises unless one of the operands is NumPy's."""
    if (is_valid := truth(context, divisor)) is not True:
        lets_pass = has_numpy_type(*operands)
        holds = lets_pass if is_valid is False else lets_pass | is_valid
        kinds = (python_type(x.blend if isinstance(x, TaggedUnion) else x) for x in operands)
        a, b = (np.dtype(kind).type(0).item() for kind in kinds)
        context.trace.fail_unless(holds, Fault.like(op, a, b))


def _blended_beside(context: Context, x: Abstract, other: Abstract) -> Abstract:
    if isinstance(x, TaggedUnion) and x.blend:
        others = other.options if isinstance(other, TaggedUnion) else (other,)
        if _may_be_pythons(x) and _may_be_pythons(other) and x.blend.type not in PYTHON_NUMBERS:
            return x  # two of Python's numbers give one of Python's
        types = (
            python_type(y) if is_number(y) else y.dtype.type if _has_numbers(y) else None
            for y in others
        )
        if all(type and blends_with(x, type) for type in types):
            return blended(context.trace, x)
    return x


def _may_be_pythons(x: Abstract) -> bool:
    options = x.options if isinstance(x, TaggedUnion) else (x,)
    return any(is_number(y) and python_type(y) in PYTHON_NUMBERS for y in options)


def _has_numbers(x: Abstract) -> bool:
    return is_array(x) and x.dtype.kind in "biufc"


def _between_collections(context: Context, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    if not (is_collection(a) and is_collection(b) and type_of(a) is type_of(b) is set):
        raise CompileError(f"cannot compile {op.__name__} of a {type_name(a)} and a {type_name(b)}")
    if op is operator.ne:
        return as_value(negated(truth(context, binary(context, operator.eq, a, b))))
    return context.call(collection_method(a, f"__{op.__name__.strip('_')}__", set), b)


def _between_containers(context: Context, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    are_lists = is_list(a) and is_list(b)
    are_alike = are_lists or (isinstance(a, tuple) and isinstance(b, tuple))
    if op is operator.add and are_alike:
        return context.call(containers.concatenated, a, b) if are_lists else (*a, *b)
    if op in COMPARISONS and are_alike:
        return _compare_sequences(context, op, a, b)
    for sequence, times in ((a, b), (b, a)):
        if op is operator.mul and (is_list(sequence) or isinstance(sequence, tuple)):
            return sequences.repeated(context.trace, sequence, times)
    if op is operator.mod and isinstance(a, str):
        return Text((str.__mod__, a), (as_now(context, b),))
    if op is operator.add and type_of(a) is type_of(b) is str:
        return Text((str.format, "{}{}"), (a, b))
    types = type_of(a), type_of(b)
    if op in (operator.eq, operator.ne) and types[0] is not types[1]:
        return op is operator.ne
    shown = f"{op.__name__} of '{types[0].__name__}' and '{types[1].__name__}'"
    if any(x is None for x in (a, b)):
        raise TypeError(f"unsupported operand types: {shown}")
    raise CompileError(f"cannot compile {shown}. Compute on numbers or arrays.")


def _compare_sequences(context: Context, op: Operator, a: Abstract, b: Abstract) -> Abstract:
    with searching(context, a, b), searching(context, b, a), ordering(context, op, a, b):
        return context.call(iterables.compared, op, a, b)


def _special(context: Context, x: Abstract, name: str) -> Abstract:
    """The bound method `__name__`, if a class of the user's defines it."""
    is_built_in = is_collection(x) or type_of(x) in (list, dict, tuple)
    if is_built_in or not isinstance(x, Box | GuardedObject | tuple):
        return None
    method = getattr(type_of(x), f"__{name}__", None)
    base = tuple if isinstance(x, tuple) else object
    if method is getattr(base, f"__{name}__", None) or not _defines(type_of(x), name):
        if name == "ne" and on_class(type_of(x), "__eq__") is not on_class(base, "__eq__"):
            return bound(containers.differ, x)
        return None
    if name == "eq" and _has_generated_equality(type_of(x)):
        fields = dataclasses.fields(type_of(x))
        return bound(containers.equal_records, tuple(f.name for f in fields if f.compare), x)
    if not hasattr(method, "__code__") or is_library(method):
        raise CompileError(
            f"cannot compile `__{name}__` of a {type_of(x).__name__}. Pass an array or a list."
        )
    return class_attribute(context, x, f"__{name}__")


def _has_generated_equality(kind: type) -> bool:
    """That of a dataclass has no source."""
    code = getattr(on_class(kind, "__eq__"), "__code__", None)
    is_own = "__eq__" in vars(kind) and "__dataclass_fields__" in vars(kind)
    return is_own and code is not None and code.co_filename.startswith("<string")


def _defines(kind: type, name: str) -> bool:
    """As opposed to its metaclass."""
    return any(f"__{name}__" in vars(base) for base in kind.__mro__)


def _implemented(result: Abstract) -> Abstract:
    if any(part is NotImplemented for part in walk(result)):
        raise CompileError("cannot compile an operator that returns `NotImplemented`")
    return result


def _require_usual_turns(a: Abstract, b: Abstract, name: str) -> None:
    """Refuses operands for which the first method that is defined may not be the one to run."""
    if not isinstance(b, Box | GuardedObject) or type_of(b) in (list, dict):
        return
    left, right = type_of(a), type_of(b)
    reflected = f"__{_MIRRORED.get(name, f'r{name}')}__"
    if issubclass(left, np.ndarray | np.generic):
        goes_first = getattr(right, "__array_ufunc__", ...) is not None and (
            left is np.ndarray or any(_defines(right, x) for x in ("array", "array_ufunc", "len"))
        )
    else:
        is_overridden = getattr(right, reflected, None) is not getattr(left, reflected, None)
        goes_first = left is not right and issubclass(right, left) and is_overridden
    if goes_first:
        raise CompileError(f"cannot compile {name} of a {left.__name__} and a {right.__name__}")


def _needed(context: Context, x: Abstract, name: str) -> Abstract:
    if found := _special(context, x, name):
        return found
    kind = type_of(x)
    if hasattr(kind, f"__{name}__"):
        raise CompileError(
            f"cannot compile `__{name}__` of a {kind.__name__}. Pass an array instead."
        )
    raise TypeError(f"'{kind.__name__}' object does not support `__{name}__`")
