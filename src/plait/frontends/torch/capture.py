"""Turns the nodes of an FX graph into plain data, which is where strides end.

A tensor enters and leaves in the order of its memory, and a `permute` gives it its own axes. So one
in channels-last format, or a transposed one, is passed as it lies.
"""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._prims_common import is_non_overlapping_and_dense_or_false

from plait.errors import CompileError
from plait.frontends.torch.program import DTYPES, AtenGraph, AtenNode, AtenType, Use
from plait.ir.types import Array, DType

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_UNKNOWN_SIZE = 8  # stands, in an example, for a size that depends on data
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "searchsorted", "bucketize")
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_LIBRARY = os.path.dirname(torch.__file__) + os.sep
_PATH_NOISE = re.compile(r"^L\['\w+'\]|\._modules(?=\[)|'\]")


def name_of(target: Any) -> str:
    """As the table of operators has it."""
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    is_known = getattr(target, "__module__", None) in ("_operator", "math", "torch")
    return f"python.{target.__name__}" if is_known else repr(target)


def operator_of(node: fx.Node) -> str:
    """The name of what it calls, inside the wrapper that an op with effects gets."""
    name = name_of(node.target)
    if name.startswith("higher_order.auto_functionalized"):
        return name_of(node.args[0])
    return name_of(node.args[1]) if name == "higher_order.with_effects" else name


def value_of(node: fx.Node) -> Any:
    """The fake tensor, symbolic number or sequence that tracing gave."""
    return node.meta.get("val")


def example_of(number: Any) -> Any:
    """The value of a symbolic number in the call that was traced. Asking for it adds no guard."""
    if not isinstance(number, SYMBOLIC):
        return number
    if number.node.hint is not None:
        return number.node.hint
    known = number.node.shape_env.backed_var_to_val
    formula = number.node.expr
    return number.node.pytype(
        formula.subs({x: known.get(x, _UNKNOWN_SIZE) for x in formula.free_symbols})
    )


def memory_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its axes, from the slowest to the fastest. Those that take no room stay in their places."""
    strides = list(map(example_of, tensor.stride()))
    moving = [n for n, size in enumerate(tensor.shape) if example_of(size) > 1 and strides[n]]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return tuple(next(ordered) if axis in moving else axis for axis in range(tensor.ndim))


def is_plain(value: Any) -> bool:
    """Whether every tensor in it is one that a plan can hold."""
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    if not isinstance(value, torch.Tensor):
        return value is None or isinstance(value, (*SYMBOLIC, int, float, fx.GraphModule))
    is_strided = value.layout == torch.strided and not value.is_nested and not value.is_neg()
    return is_strided and value.device.type == "cpu" and str(value.dtype) in DTYPES


def fills_its_storage(tensor: torch.Tensor) -> bool:
    is_dense = is_non_overlapping_and_dense_or_false(tensor)
    return bool(is_dense and example_of(tensor.storage_offset()) == 0)


def is_view(node: fx.Node) -> bool:
    name = name_of(node.target)
    if name == "python.getitem":
        return is_view(node.args[0]) and isinstance(value_of(node), torch.Tensor)
    return name == "_unsafe_view" or bool(getattr(node.target, "is_view", False))


def base_of(node: fx.Node) -> fx.Node:
    while node.op == "call_function" and is_view(node):
        node = node.args[0]
    return node


def origin_of(node: fx.Node) -> str:
    """For example: model.py:31 in encoder.layers.0.linear: addmm"""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_LIBRARY)] or frames
    places = [f"{os.path.basename(file)}:{line}" for file, line in own[-1:]]
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    for path, _ in list(modules.values())[-1:]:
        places += filter(None, [_PATH_NOISE.sub("", path).replace("['", ".").lstrip(".")])
    return f"{' in '.join(places) or 'the graph'}: {operator_of(node)}"


def to_array(tensor: torch.Tensor) -> Array:
    """A copy."""
    dtype = DTYPES[str(tensor.dtype)]
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        copy = tensor.detach().clone(memory_format=torch.contiguous_format)
        bits = copy.view(torch.int16) if dtype is DType.BFLOAT16 else copy
        return np.asarray(bits.numpy().view(dtype.numpy))


def type_of(value: Any) -> AtenType | None:
    if not isinstance(value, torch.Tensor):
        return None
    return AtenType(DTYPES[str(value.dtype)], tuple(map(_size, value.shape)))


def _size(size: Any) -> int | str:
    if isinstance(size, int):
        return size
    return int(size.node.expr) if size.node.expr.is_number else str(size.node.expr)


def arguments_of(node: fx.Node) -> list[Any]:
    """Those of the operator's schema, with defaults filled in."""
    schema = getattr(node.target, "_schema", None)
    if schema is None or not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    rest = schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(formal.name, formal.default_value) for formal in rest)]


def attribute_of(node: fx.Node) -> Any:
    found = node.graph.owning_module
    for part in node.target.split("."):
        found = getattr(found, part)
    return found


class Capture:
    """Builds an `AtenGraph`. All inputs are added first. `sources` has FX nodes by position."""

    def __init__(self) -> None:
        self._inputs: list[tuple[str, AtenType | None]] = []
        self._nodes: list[AtenNode] = []
        self.sources: dict[int, fx.Node] = {}
        self.values: dict[fx.Node, Any] = {}

    def add_input(self, name: str, type: AtenType | None) -> Use:
        self._inputs.append((name, type))
        return Use(len(self._inputs) - 1)

    def add_inputs(self, nodes: Sequence[fx.Node]) -> None:
        """Each is a tensor in the order of its memory, an int's carrier, or a scalar of rank 0."""
        given = [self.add_input(node.name, _carrier_type(value_of(node))) for node in nodes]
        for node, use in zip(nodes, given, strict=True):
            value = value_of(node)
            if isinstance(value, torch.Tensor):
                order = memory_order(value)
                use = self._permuted(node, use, sorted(range(value.ndim), key=order.__getitem__))
            elif isinstance(value, torch.SymInt | int) and not isinstance(value, bool):
                use = self._emit(node, "plait.signed_length", (use,))
            self.values[node] = use

    def add(self, node: fx.Node) -> None:
        if node.op == "get_attr":
            self.values[node] = self._attribute(attribute_of(node))
            return
        value, name, arguments = value_of(node), name_of(node.target), arguments_of(node)
        if not is_plain(value):
            raise CompileError(f"{origin_of(node)}: its dtype, layout or device is not supported")
        if name == "as_strided":
            name, arguments = "plait.strided", self._on_storage(node, *arguments)
        if name.partition(".")[0] in _COMPARISONS:
            arguments[:2] = self._promoted(node, arguments[:2])
        types = tuple(map(type_of, value if isinstance(value, list | tuple) else [value]))
        self.values[node] = self._emit(node, name, self._argument(arguments), types)

    def in_memory_order(self, node: fx.Node) -> Use:
        return self._permuted(node, self.values[node], memory_order(value_of(node)))

    def finish(self, results: Sequence[Any]) -> AtenGraph:
        return AtenGraph(tuple(self._inputs), tuple(self._nodes), self._argument(results))

    def emit(self, target: str, arguments: tuple[Any, ...]) -> Use:
        """A node that checks the inputs, and stands for none of the FX graph's."""
        self._nodes.append(AtenNode(target, arguments, (), "the exported program"))
        return Use(len(self._inputs) + len(self._nodes) - 1)

    def _emit(
        self, node: fx.Node, target: str, arguments: Any, types: tuple[AtenType | None, ...] = ()
    ) -> Use:
        self.sources[len(self._nodes)] = node
        self._nodes.append(AtenNode(target, arguments, types, origin_of(node)))
        return Use(len(self._inputs) + len(self._nodes) - 1)

    def _permuted(self, node: fx.Node, use: Use, order: Sequence[int]) -> Use:
        is_kept = list(order) == sorted(order)
        return use if is_kept else self._emit(node, "permute", (use, tuple(order)))

    def _promoted(self, node: fx.Node, operands: Sequence[Any]) -> Sequence[Any]:
        """An integer tensor meets a Python float in the default dtype, which no result shows."""
        values = fx.map_arg(operands, value_of)
        if not any(isinstance(x, float | torch.SymFloat) for x in values):
            return operands
        dtype = DTYPES[str(torch.get_default_dtype())]
        return [
            self._emit(node, "_to_copy", (self.values[x],), (AtenType(dtype, type.shape),))
            if type and not type.dtype.is_float
            else x
            for x, type in zip(operands, map(type_of, values), strict=True)
        ]

    def _on_storage(self, node: fx.Node, x: fx.Node, shape: Any, strides: Any, offset: Any) -> Any:
        base = base_of(x)
        if not reads_known_storage(node) or base not in self.values:
            raise CompileError(f"{origin_of(node)}: it reads memory beyond its tensor")
        offset = value_of(x).storage_offset() if offset is None else offset
        return self.in_memory_order(base), shape, strides, offset

    def _attribute(self, found: Any) -> Any:
        if isinstance(found, fx.GraphModule):
            return capture_body(found.graph)
        if not (isinstance(found, torch.Tensor) and is_plain(found)):
            raise CompileError("a constant of this kind is not supported")
        return to_array(found)

    def _argument(self, given: Any) -> Any:
        if isinstance(given, fx.Node):
            return self.values[given]
        if isinstance(given, list | tuple):
            return tuple(map(self._argument, given))
        if isinstance(given, torch.dtype | torch.layout | torch.device | torch.memory_format):
            return str(given)
        if given is None or isinstance(given, int | float | str | Use | np.ndarray):
            return given
        raise CompileError(f"an argument of type {type(given).__name__} is not supported")


def reads_known_storage(node: fx.Node) -> bool:
    """Whether an `as_strided` reads only a tensor of the graph, at an offset that is known."""
    x, shape, strides, offset = arguments_of(node)
    base, own = base_of(x), value_of(x).storage_offset()
    if not fills_its_storage(value_of(base)) or value_of(base).dtype != value_of(x).dtype:
        return False
    if offset is None and not isinstance(own, int):
        return False
    if base.op != "placeholder":
        return True
    # An input may lie anywhere within a larger storage, and no guard says where.
    numbers = (*shape, *strides, value_of(base).numel())
    if offset is not None or not all(isinstance(n, int) for n in numbers):
        return False
    return bool(own + sum((n - 1) * s for n, s in zip(shape, strides, strict=True)) < numbers[-1])


def capture_body(graph: fx.Graph) -> AtenGraph:
    """That of a branch or a loop."""
    capture = Capture()
    for node in graph.find_nodes(op="placeholder"):
        capture.values[node] = capture.add_input(node.name, None)
    for node in graph.nodes:
        if node.op in ("call_function", "get_attr") and not is_traced_check(node):
            capture.add(node)
    results = graph.output_node().args[0]
    return capture.finish(results if isinstance(results, list | tuple) else [results])


def is_traced_check(node: fx.Node) -> bool:
    """Whether it has nothing left to do once the graph has been traced."""
    return name_of(node.target) in ("_assert_tensor_metadata", "sym_constrain_range_for_size")


def _carrier_type(value: Any) -> AtenType:
    if type := type_of(value):
        return AtenType(type.dtype, tuple(type.shape[axis] for axis in memory_order(value)))
    if isinstance(value, torch.SymBool | bool):
        return AtenType(DType.BOOL, ())
    if isinstance(value, torch.SymFloat | float):
        return AtenType(DType.FLOAT64, ())
    size = _size(value)
    sizes = (max(size, 0), max(-size, 0)) if isinstance(size, int) else (size, f"-({size})")
    return AtenType(DType.UINT8, (0, *sizes))


def example_shape(value: Any) -> tuple[int, ...]:
    """That of the array which carries an input, in the call that was traced."""
    if isinstance(value, torch.Tensor):
        return tuple(example_of(value.shape[axis]) for axis in memory_order(value))
    number = example_of(value)
    return () if isinstance(number, bool | float) else (0, max(number, 0), max(-number, 0))
