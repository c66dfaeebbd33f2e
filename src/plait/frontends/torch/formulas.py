"""The conditions on sizes that a program was exported under. Their text is parsed, never run."""

import ast
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from plait.errors import CompileError
from plait.frontends.torch.program import Use
from plait.records import dataclass

_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
}
_RELATIONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_EXACT_PARTS = 64  # a size times so many 64ths is not rounded
_MODULES = ("math", "torch", "min", "max")


class _Unreadable(Exception):
    pass


@dataclass(frozen=True)
class Formula:
    """A dynamic size of an input, as SymPy's `srepr` writes it, with its value in the example."""

    text: str
    example: int

    def linear(self) -> tuple[str, int, int]:
        """The symbol, its factor and an offset. Export allows no other form."""
        names: set[str] = set()

        def at(part: ast.expr, value: int) -> int:
            match part:
                case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                    names.add(name)
                    return value
                case ast.Call(ast.Name("Integer"), [number]):
                    return _integer(number)
                case ast.Call(ast.Name("Add" | "Mul" as name), parts):
                    return (sum if name == "Add" else math.prod)(at(x, value) for x in parts)
            raise _Unreadable

        try:
            first, second, third = (at(_parsed(self.text), value) for value in range(3))
            if len(names) == 1 and third - second == second - first > 0:
                return names.pop(), second - first, first
        except _Unreadable:
            pass
        raise CompileError(f"an input's size has the formula {self.text!r}, which is not supported")


def _parsed(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (MemoryError, RecursionError, SyntaxError, ValueError):
        raise _Unreadable from None


def _integer(part: ast.expr) -> int:
    match part:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return -number
    raise _Unreadable


class Requirements:
    """Emits checks on the sizes of `inputs`, through a function of a target and its arguments."""

    def __init__(
        self,
        emit: Callable[[str, tuple[Any, ...]], Use],
        inputs: Mapping[str, tuple[Use, Sequence[int | Formula]]],
    ) -> None:
        self._emit, self._inputs = emit, inputs

    def add(self, ranges: Mapping[str, tuple[float, float]], guards: Sequence[str]) -> None:
        symbols: dict[str, Use] = {}
        axes = [
            (f"axis {axis} of {name!r}", self._emit("sym_size.int", (use, axis)), size)
            for name, (use, shape) in self._inputs.items()
            for axis, size in enumerate(shape)
            if isinstance(size, Formula)
        ]
        for subject, length, formula in axes:
            name, slope, offset = formula.linear()
            if name not in symbols:
                symbols[name] = self._apply("floordiv", self._apply("sub", length, offset), slope)
            wanted = self._apply("add", self._apply("mul", symbols[name], slope), offset)
            self._require(length, "==", wanted, f"{subject} does not fit the other sizes")
            low, high = (bound * slope + offset for bound in ranges.get(name, (0, math.inf)))
            if low > 2 * slope + offset:  # PyTorch traces with at least 2, and then allows 0 and 1
                self._require(length, ">=", int(low), f"{subject} must be at least {int(low)}")
            if high < 2**62:
                self._require(length, "<=", int(high), f"{subject} must be at most {int(high)}")
        for guard in guards:
            try:
                self._guard(_parsed(guard), f"{guard} must hold")
            except _Unreadable:  # it holds at least for the example
                named = self._named_axes(guard)
                for subject, length, formula in (x for x in axes if not named or x[0] in named):
                    reason = f"{subject} must be {formula.example}, since {guard} cannot be checked"
                    self._require(length, "==", formula.example, reason)

    def _guard(self, part: ast.expr, reason: str) -> None:
        match part:
            case ast.BoolOp(ast.And(), parts):
                for each in parts:
                    self._guard(each, reason)
            case ast.Compare(left, [relation], [right]) if type(relation) in _RELATIONS:
                self._require(
                    self._size(left), _RELATIONS[type(relation)], self._size(right), reason
                )
            case _:
                raise _Unreadable

    def _size(self, part: ast.expr) -> Use | int:
        match part:
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return self._apply(_ARITHMETIC[type(operator)], self._size(left), self._size(right))
            case ast.Call(ast.Name("min" | "max" as name), [left, right]):
                return self._apply(f"sym_{name}", self._size(left), self._size(right))
            case ast.Call(
                ast.Attribute(ast.Name("math"), "trunc" | "floor"),
                [
                    ast.BinOp(
                        ast.Constant(float(scale)),
                        ast.Mult(),
                        ast.Call(ast.Attribute(ast.Name("torch"), "sym_float"), [size]),
                    )
                ],
            ) if 0 < scale < _EXACT_PARTS and (scale * _EXACT_PARTS).is_integer():
                above, below = scale.as_integer_ratio()
                return self._apply("floordiv", self._apply("mul", self._size(size), above), below)
            case ast.Subscript(ast.Call(ast.Attribute(path, "size")), ast.Constant(int(axis))):
                return self._emit("sym_size.int", (self._inputs[self._name(path)][0], axis))
        return _integer(part)

    def _name(self, path: ast.expr) -> str:
        """Export calls `L['x']['a']` "x_a", and adds a number where two names would be equal."""
        keys: list[object] = []
        while not (isinstance(path, ast.Name) and path.id == "L"):
            match path:
                case ast.Subscript(path, ast.Constant(key)) | ast.Attribute(path, key):
                    keys.insert(0, key)
                case _:
                    raise _Unreadable
        name = re.sub(r"\W", "_", "_".join(map(str, keys)))
        name = name if name in self._inputs else name.lower()
        if name not in self._inputs or (len(keys) > 1 and f"{name}_1" in self._inputs):
            raise _Unreadable
        return name

    def _named_axes(self, guard: str) -> set[str] | None:
        """The subjects of the sizes in a guard. None if it may read any."""
        try:
            parts = list(ast.walk(_parsed(guard)))
            found = [
                f"axis {ast.unparse(x.slice)} of {self._name(x.value.func.value)!r}"
                for x in parts
                if isinstance(x, ast.Subscript) and isinstance(x.value, ast.Call)
                if isinstance(x.value.func, ast.Attribute) and x.value.func.attr == "size"
            ]
        except _Unreadable:
            return None
        names = [x.id for x in parts if isinstance(x, ast.Name) and x.id not in _MODULES]
        return set(found) if names == ["L"] * len(found) else None

    def _apply(self, name: str, left: Use | int, right: Use | int) -> Use:
        return self._emit(f"python.{name}", (left, right))

    def _require(self, left: Use | int, relation: str, right: Use | int, reason: str) -> None:
        self._emit("plait.require", (left, relation, right, reason))
