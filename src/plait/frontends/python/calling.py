"""Call dispatch: tells functions to inline from builtins, models and library calls."""

import enum
import functools
from collections.abc import Hashable
from dataclasses import replace
from types import BuiltinMethodType, FunctionType, MethodType

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy import dialect, generators
from plait.frontends.numpy.lookup import entry_of
from plait.frontends.numpy.storages import alias_info
from plait.frontends.python import builtin, operators, prelude
from plait.frontends.python.attributes import class_attribute, get_attribute, instantiate
from plait.frontends.python.branching import dispatch
from plait.frontends.python.bridge import Callback, entries, imported, through
from plait.frontends.python.context import Arguments, Context, FunctionCode, Keywords
from plait.frontends.python.functions import Functions
from plait.frontends.python.gradients import is_transformation, transform
from plait.frontends.python.libraries import is_library
from plait.frontends.python.methods import call_method
from plait.frontends.python.objects import (
    Bound,
    Box,
    Closure,
    Fields,
    GuardedObject,
    Raised,
    Row,
    TaggedUnion,
    is_array,
    is_dict,
    is_static,
    new_box,
    type_name,
    walk,
)
from plait.frontends.python.parallel import is_prange, prange
from plait.frontends.python.prelude import arrays
from plait.frontends.python.source import definition_of
from plait.frontends.python.stand_ins import during
from plait.frontends.spec import Embeddable
from plait.frontends.traced.errors import evaluated
from plait.frontends.traced.faults import PendingOperation
from plait.frontends.traced.values import Abstract, Method, python_type
from plait.runtime import Dispatch

_CACHED = type(functools.cache(len))


class Caller:
    """Traces a call of any abstract value."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.functions = Functions(context)

    def call(self, function: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
        context = self._context
        if self._is_random(function):
            from plait.frontends.python import draws

            return during(context.trace, None, draws.call, context, function, args, kwargs)
        match function:
            case Closure(code):
                return self.functions.call(code, function, args, kwargs)
            case GuardedObject():
                return self._call_outside(function, args, kwargs)
            case Method():
                operation = PendingOperation(function, args, kwargs)
                return during(context.trace, operation, call_method, context, *operation)
            case Bound(items=(inner, first, named)):
                return self.call(inner, [*first, *args], {**named.entries, **kwargs})
            case TaggedUnion():
                return dispatch(context.trace, function, lambda x: self.call(x, args, kwargs))
            case Callback():
                return self.call(function.function, args, kwargs)
            case Box() if "__call__" in dir(function.type):
                return self.call(class_attribute(context, function, "__call__"), args, kwargs)
        if not is_static(function) or not callable(function):
            raise TypeError(f"'{type_name(function)}' object is not callable")
        return self._call_known(function, args, kwargs)

    def _is_random(self, function: Abstract) -> bool:
        if isinstance(function, Method):
            return python_type(function.receiver) in generators.GENERATORS
        is_outside = isinstance(function, GuardedObject)
        return generators.is_random(
            self._context.captures.object(function.given) if is_outside else function
        )

    def call_jitted(self, function: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
        """Calls what `jit` wraps. Even a library's function is compiled, if it has no rule."""
        context = self._context
        if (
            isinstance(function, GuardedObject)
            and function.type is FunctionType
            and context.trace.budget
        ):
            plain = context.captures.object(function.given)
            has_rule = plain in builtin.RULES | builtin.WRITTEN_IN_PYTHON or entry_of(plain)
            if not (has_rule or str(plain.__module__).startswith("plait.")):
                code = FunctionCode(definition_of(plain), function.given)
                return self.functions.call(code, function, args, kwargs)
        return self.call(function, args, kwargs)

    def _call_known(self, function: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
        operation = PendingOperation(function, args, kwargs) if is_library(function) else None
        return during(self._context.trace, operation, self._call_fixed, function, args, kwargs)

    def _call_fixed(self, function: Abstract, args: Arguments, kwargs: Keywords) -> Abstract:
        context = self._context
        if is_transformation(function):
            return transform(context, function, args, kwargs)
        if is_prange(function):
            return replace(builtin.RULES[range](context, *args, **kwargs), head=prange)
        key = function if isinstance(function, Hashable) else None
        is_builtin = key in builtin.RULES or key in builtin.WRITTEN_IN_PYTHON
        is_pure = is_builtin or getattr(function, "__module__", None) in ("math", "cmath")
        if isinstance(function, enum.EnumMeta) or (
            is_pure and function not in builtin.NEVER_FOLDED
        ):
            values = (*args, *kwargs.values())
            if is_static(values) and not any(isinstance(x, FunctionType) for x in values):
                return imported(context.trace, evaluated(function, *args, **kwargs))
        if key in builtin.RULES:
            return builtin.RULES[key](context, *args, **kwargs)
        function = builtin.WRITTEN_IN_PYTHON.get(key, function)
        if isinstance(function, FunctionType) and function.__module__.startswith(prelude.__name__):
            return self.functions.call(
                FunctionCode(definition_of(function), None, function.__globals__),
                None,
                args,
                kwargs,
            )
        if isinstance(function, type) and issubclass(function, BaseException):
            if kwargs:
                raise CompileError("cannot compile keywords for an exception. Pass positions.")
            return Raised(function, tuple(args))
        if isinstance(function, type | FunctionType) and not is_library(function):
            if isinstance(function, type):
                return instantiate(context, function, args, kwargs)
            return self.call(context.captures.held(function), args, kwargs)
        return builtin.call_library(context, function, args, dict(kwargs))

    def _call_outside(self, function: GuardedObject, args: Arguments, kwargs: Keywords) -> Abstract:
        context, boundary = self._context, self._context.captures.boundary
        plain = context.captures.object(function.given)
        attribute = functools.partial(get_attribute, context, function)
        if isinstance(plain, Embeddable):
            return self._call_model(boundary.fix(function.given), args, kwargs)
        if isinstance(plain, functools.partial):
            named = entries(context.trace, attribute("keywords"))
            return self.call(attribute("func"), [*attribute("args"), *args], {**named, **kwargs})
        if isinstance(plain, MethodType) and not is_library(plain.__func__):
            return self.call(attribute("__func__"), [attribute("__self__"), *args], kwargs)
        if isinstance(plain, FunctionType) and _is_compiled_in(plain):
            code = FunctionCode(definition_of(plain), function.given)
            return self.functions.call(code, function, args, kwargs)
        if type(plain) is np.vectorize:
            return self._call_vectorized(function, args, kwargs)
        if isinstance(plain, _CACHED) and isinstance(plain.__wrapped__, FunctionType):
            return self._call_cached(function, plain.__wrapped__, args, kwargs)
        if isinstance(plain, BuiltinMethodType) and isinstance(plain.__self__, np.ndarray):
            return self.call(Method(attribute("__self__"), attribute("__name__")), args, kwargs)
        if not isinstance(plain, FunctionType) and not is_library(function.type):
            if isinstance(function.type.__call__, FunctionType) and not isinstance(plain, Dispatch):
                return self.call(class_attribute(context, function, "__call__"), args, kwargs)
            if isinstance(plain, Dispatch):
                return self.call_jitted(attribute("__wrapped__"), args, kwargs)
        return self._call_known(boundary.fix(function.given), args, kwargs)

    def _call_cached(
        self, function: GuardedObject, plain: FunctionType, args: Arguments, kwargs: Keywords
    ) -> Abstract:
        """Compiled code keeps no cache, so it takes only a function that has no use for one."""
        context, trace, code = self._context, self._context.trace, plain.__code__
        refusal = CompileError(
            f"compiled code keeps no cache, and `{code.co_name}` needs one. "
            "Keep its results in an array."
        )
        if code.co_name in (*code.co_names, *code.co_freevars):
            raise refusal
        ledger = alias_info(trace)
        calls, earlier, trace.touched = len(ledger.fallbacks) + ledger.draws, trace.touched, {}
        try:
            result = self.call(get_attribute(context, function, "__wrapped__"), args, kwargs)
        finally:
            touched, trace.touched = trace.touched, earlier | trace.touched
        read = tuple(trace.initial[x] for x in touched if x in trace.initial and x.name[:2] != "__")
        is_pure = len(ledger.fallbacks) + ledger.draws == calls
        is_steady = all(map(_is_immutable, walk((read, result))))
        if not is_pure or (trace.budget and not is_steady):
            raise refusal
        return result

    def _call_vectorized(
        self, function: GuardedObject, args: Arguments, kwargs: Keywords
    ) -> Abstract:
        context = self._context
        attribute = functools.partial(get_attribute, context, function)
        if operators.truth(context, attribute("excluded")) or attribute("signature"):
            raise CompileError("`np.vectorize` compiles with no option but `otypes`")
        named = new_box(context.trace, dict, Fields.of(dict(kwargs)))
        parts = [attribute("pyfunc"), attribute("otypes"), tuple(args), named]
        return self.call(arrays.call_vectorized, parts, {})

    def _call_model(self, model: Embeddable, args: Arguments, kwargs: Keywords) -> Abstract:
        trace = self._context.trace
        if len(args) > 1 or not all(map(is_dict, args)):
            raise CompileError("a model takes a dict of its inputs, or takes them by name")
        inputs = {**(entries(trace, args[0]) if args else {}), **kwargs}

        def embed(*values: Abstract) -> Abstract:
            terms = {n: dialect.contents(trace, x) for n, x in zip(inputs, values, strict=True)}
            outputs = model._embed(trace, terms, trace.strict)
            if not all(term.value.is_tensor for term in outputs.values()):
                raise CompileError("a model whose outputs are not tensors cannot be compiled in")
            return {n: dialect.from_tensor(trace, x, x.dtype.numpy) for n, x in outputs.items()}

        return through(self._context, embed, *inputs.values())


def _is_compiled_in(function: FunctionType) -> bool:
    """What is known of a library's functions does not hold for its closures or its tests."""
    is_private = "<" in function.__qualname__ or "tests" in str(function.__module__).split(".")
    return not is_transformation(function) and (is_private or not is_library(function))


def _is_immutable(value: Abstract) -> bool:
    if isinstance(value, GuardedObject):
        return value.type is FunctionType
    return not (isinstance(value, Box | Row) or is_array(value))
