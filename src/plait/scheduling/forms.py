"""Describes types to the runtime, which checks the values that come from Python."""

from collections.abc import Container

from plait.errors import CompileError
from plait.ir.compound import ListType, OptionalType, RefType, TupleType, Type, Unranked
from plait.ir.sizes import Symbol, symbols_of
from plait.ir.types import TensorType
from plait.runtime.flow import Form, ListForm, OptionalForm, TensorForm, TupleForm
from plait.scheduling.formulas import Formulas


def form_of(type: Type, formulas: Formulas, known: Container[Symbol]) -> Form:
    """The run-time form of `type`. A size is checked only if all its symbols are `known`."""
    match type:
        case TensorType(dtype, shape):
            sizes = (
                formulas.exact(size) if all(s in known for s in symbols_of(size)) else None
                for size in shape
            )
            return TensorForm(dtype.value, tuple(sizes))
        case Unranked(dtype):
            return TensorForm(dtype.value, None)
        case RefType(contents):
            return form_of(contents, formulas, known)
        case ListType(item):
            return ListForm(form_of(item, formulas, known))
        case OptionalType(content):
            return OptionalForm(form_of(content, formulas, known))
        case TupleType(items):
            return TupleForm(tuple(form_of(item, formulas, known) for item in items))
    raise CompileError(f"a value of type {type} cannot come from Python")
