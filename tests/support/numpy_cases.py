"""Runs a line of NumPy through the dialect and the interpreter, and compares it with NumPy.

That takes a few milliseconds, so every entry of the table can meet every dtype and shape.
"""

import ast
import builtins
import contextlib
import importlib.util
import operator
import re
import warnings
import zlib

import numpy as np

from plait.frontends.calls.guarded import GuardedArray
from plait.frontends.numpy import dialect
from plait.frontends.numpy.conversion import is_static
from plait.frontends.numpy.host_runs import Mismatch
from plait.frontends.numpy.tensors import plane_type
from plait.frontends.traced.trace import Trace, Unreachable
from plait.frontends.traced.values import Dynamic, Method, python_type
from plait.ir.assumptions import Assumptions, ShapeError
from plait.ir.compound import INTEGER, RefType
from plait.ir.graph import Module
from plait.ir.sizes import Expr
from plait.ir.types import TensorType
from plait.ir.verifier import verify
from plait.ops.composites.tracer import Tracer
from plait.ops.interpreter import interpret

DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"]
SHAPES = {"a": (3, 4), "b": (3, 4), "q": (4, 4), "t": (2, 3, 4), "v": (4,), "w": (7,), "z": ()}
SHAPES |= {"e": (0, 4)}
INTEGERS = {"k": 2, "n": -1}
"""Python ints that are known only at run time."""

_OPERATORS = {
    "Mult": "mul",
    "Div": "truediv",
    "MatMult": "matmul",
    "BitAnd": "and_",
    "BitOr": "or_",
    "BitXor": "xor",
    "USub": "neg",
    "UAdd": "pos",
    "NotEq": "ne",
    "LtE": "le",
    "GtE": "ge",
}


def sample(name, dtype, shape):
    """Small numbers with repeats and zeros, which every dtype holds."""
    random = np.random.default_rng(zlib.crc32(name.encode()))
    whole = random.integers(0 if dtype.kind in "bu" else -4, 2 if dtype.kind == "b" else 6, shape)
    parts = whole + random.integers(0, 4, shape) / 4 if dtype.kind in "fc" else whole
    return np.array(
        parts + 1j * random.integers(-2, 3, shape) if dtype.kind == "c" else parts, dtype
    )


def inputs_for(line, dtype):
    arrays = {name: sample(name, dtype, shape) for name, shape in SHAPES.items()}
    arrays |= {"i": np.array([2, 0, -1, 2]), "m": sample("m", np.dtype(bool), (3, 4))}
    return {name: x for name, x in (arrays | INTEGERS).items() if re.search(rf"\b{name}\b", line)}


def in_numpy(line, inputs):
    *statements, result = line.split("; ")
    names = {"np": np} | {
        name: x.copy() if np.ndim(x) or hasattr(x, "copy") else x for name, x in inputs.items()
    }
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        exec("\n".join(statements), names)
        return eval(result, names)


def as_function(lines, names, folder):
    """A function with a source, which gives the result of each line. Each has its own copies."""
    parameters = ", ".join(names)
    text = "import numpy as np\n"
    for number, line in enumerate(lines):
        *statements, result = line.split("; ")
        body = "".join(f"    {statement}\n" for statement in (*statements, f"return {result}"))
        text += f"def case{number}({parameters}):\n{body}"
    copies = ", ".join(name if name in INTEGERS else f"{name}.copy()" for name in names)
    calls = (f"case{n}({copies if '; ' in line else parameters})" for n, line in enumerate(lines))
    text += f"def cases({parameters}):\n    return [{', '.join(calls)}]\n"
    return load(text, folder).cases


def load(text, folder):
    path = folder / f"cases{zlib.crc32(text.encode())}.py"
    path.write_text(text)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def in_plait(line, inputs, **options):
    """It runs again each time that a call into Python has shown the type of its result."""
    outcomes = {}
    while True:
        with contextlib.suppress(Mismatch):
            return _in_plait(line, inputs, outcomes, **options)


def _in_plait(line, inputs, outcomes, is_symbolic=False, strict=True):
    assumptions, hints = Assumptions(), dialect.Hints()
    lengths = {length for x in inputs.values() for length in np.shape(x)} if is_symbolic else ()
    symbols = {length: assumptions.new_size(f"n{length}", length) for length in lengths}
    while True:
        trace = Trace(assumptions, strict)
        dialect.begin(trace, hints)
        dialect.use_outcomes(trace, outcomes)
        sizes = {length: assumptions.current(size) for length, size in symbols.items()}
        names = {name: _parameter(trace, name, x, sizes) for name, x in inputs.items()}
        try:
            result = None
            with contextlib.suppress(Unreachable):
                result = _Evaluator(trace, names | {"np": np}).run(line)
            build = _builder(trace, result, outputs := [])
            module = dialect.finish(trace, Module({"main": trace.finish(outputs)}))
        except dialect.Retrace:
            assumptions.restart()
            continue
        except ShapeError as error:
            if assumptions.restart():
                continue
            raise ValueError(error) from None
        if not assumptions.restart():
            break
    verify(module)
    return build(interpret(module, [_interleaved(np.array(x)) for x in inputs.values()]))


def assert_same(actual, expected, epsilons=16):
    assert type(actual) is type(expected)
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, epsilons)
    elif isinstance(expected, np.ndarray | np.generic | float | complex):
        actual, expected = np.asarray(actual), np.asarray(expected)
        if expected.dtype.kind not in "fc":
            return np.testing.assert_array_equal(actual, expected, strict=True)
        margin = epsilons * float(np.finfo(expected.dtype).eps)
        np.testing.assert_allclose(actual, expected, margin, margin, strict=True)
    else:
        assert actual == expected
    return None


def assert_all_same(results, expected):
    """`expected` has NumPy's result for each line."""
    problems = []
    for line, actual in zip(expected, results, strict=True):
        try:
            assert_same(actual, expected[line])
        except AssertionError as error:
            problems.append(f"{line}: {' '.join(str(error).split())}")
    assert not problems, "\n".join(problems)


def disagreement(line, inputs, epsilons=16, **options):
    """What differs from NumPy, if anything. Where NumPy raises, the same error is wanted."""
    kinds = (IndexError, ValueError, TypeError, OverflowError, ZeroDivisionError)
    try:
        try:
            expected = in_numpy(line, inputs)
        except kinds as error:
            try:
                in_plait(line, inputs, **options)
            except tuple(kind for kind in kinds if isinstance(error, kind)):
                return None
            raise AssertionError(f"NumPy raises {error!r}") from None
        assert_same(in_plait(line, inputs, **options), expected, epsilons)
    except Exception as error:
        dtypes = sorted({str(x.dtype) for name, x in inputs.items() if name in SHAPES})
        return f"{line} on {dtypes} {options or ''}: {type(error).__name__}: {error}"
    return None


def _interleaved(array):
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _parameter(trace, name, value, sizes):
    if isinstance(value, int):
        return trace.size(Tracer(trace, trace.parameter(name, INTEGER)))
    shape = tuple(sizes.get(length, length) for length in value.shape)
    stored = TensorType(plane_type(value.dtype), shape + (2,) * (value.dtype.kind == "c"))
    ref = Tracer(trace, trace.parameter(name, RefType(stored)))
    return dialect.from_given(trace, GuardedArray(value.dtype, shape, ref, 0, None, name))


def _builder(trace, value, outputs):
    """Adds the tensors of a value to `outputs`. Gives what rebuilds it from their arrays."""
    if isinstance(value, tuple | list):
        parts = [_builder(trace, item, outputs) for item in value]
        return lambda arrays: type(value)(part(arrays) for part in parts)
    if not isinstance(value, Dynamic | Expr):
        return lambda arrays: value
    position, kind = len(outputs), python_type(value)
    outputs.append(dialect.contents(trace, value).value)
    dtype = value.dtype if kind is np.ndarray else np.dtype(kind)

    def build(arrays):
        array = arrays[position].view(dtype)[..., 0] if dtype.kind == "c" else arrays[position]
        return array if kind is np.ndarray else kind(array[()])

    return build


class _Evaluator:
    def __init__(self, trace, names):
        self.trace, self.names = trace, names

    def run(self, line):
        *statements, last = ast.parse(line).body
        for statement in statements:
            match statement:
                case ast.Assign([target], value):
                    self.assign(target, self.value(value))
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.operate(op, target, value, prefix="i"))
                case ast.Expr(value):
                    self.value(value)
        return self.value(last.value)

    def assign(self, target, value):
        if isinstance(target, ast.Name):
            self.names[target.id] = value
        else:
            place = map(self.value, (target.value, target.slice))
            dialect.operate(self.trace, operator.setitem, *place, value)

    def operate(self, op, *nodes, prefix=""):
        name = _OPERATORS.get(type(op).__name__, type(op).__name__.lower())
        function = getattr(operator, prefix + name.rstrip("_") if prefix else name)
        operands = list(map(self.value, nodes))
        if all(isinstance(x, int | Expr) for x in operands):
            return function(*operands)
        return dialect.operate(self.trace, function, *operands)

    def value(self, node):
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.names[name] if name in self.names else getattr(builtins, name)
            case ast.Tuple(items) | ast.List(items):
                return (tuple if isinstance(node, ast.Tuple) else list)(map(self.value, items))
            case ast.Slice():
                return slice(*map(self.value, (node.lower, node.upper, node.step)))
            case ast.UnaryOp(op, operand):
                return self.operate(op, operand)
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return self.operate(op, left, right)
            case ast.Subscript(owner, key):
                owner, key = self.value(owner), self.value(key)
                is_plain = isinstance(owner, tuple | list)
                return (
                    owner[key]
                    if is_plain
                    else dialect.operate(self.trace, operator.getitem, owner, key)
                )
            case ast.Attribute(owner, name):
                owner = self.value(owner)
                return (
                    getattr(owner, name)
                    if is_static(owner)
                    else dialect.attribute(self.trace, owner, name)
                )
        function, args = self.value(node.func), list(map(self.value, node.args))
        kwargs = {keyword.arg: self.value(keyword.value) for keyword in node.keywords}
        if isinstance(function, Method):
            return dialect.call_method(self.trace, function.receiver, function.name, args, kwargs)
        return dialect.call(self.trace, function, args, kwargs)
