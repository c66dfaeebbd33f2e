"""Makes a model of a program from `torch.export`.

The program is traced again, to a functional graph of the operators that are translated. What it was
exported for, such as the range of a size, becomes requirements at the start of that graph.
"""

import copy
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx
from torch._dynamo.source import ConstantSource
from torch._functorch.aot_autograd import aot_export_module
from torch._subclasses import FakeTensorMode
from torch.export._trace import _ignore_backend_decomps
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._sympy.printers import PythonPrinter

from plait.errors import CompileError, ModelError
from plait.frontends.spec import TensorSpec
from plait.frontends.torch.capture import (
    Capture,
    example_of,
    is_plain,
    is_traced_check,
    name_of,
    origin_of,
    to_array,
    type_of,
    value_of,
)
from plait.frontends.torch.decompositions import decompositions
from plait.frontends.torch.formulas import Formula, Requirements
from plait.frontends.torch.interpolating import round_scales
from plait.frontends.torch.model import AtenModel
from plait.frontends.torch.operators import OPERATORS
from plait.frontends.torch.program import DTYPES, AtenType, Use
from plait.records import dataclass


@dataclass(frozen=True)
class UserInput:
    name: str
    dtype: torch.dtype
    shape: Sequence[int | Formula]
    strides: Sequence[int]  # in the example, whose layout the program's views may rely on


@dataclass(frozen=True)
class Exported:
    """`inputs` has, for each of the module's, a `UserInput`, a weight or a constant."""

    module: fx.GraphModule
    inputs: Sequence[Any]
    ranges: Mapping[str, tuple[float, float]]  # by symbol
    guards: Sequence[str]  # Python expressions
    output_tree: str  # as `treespec_dumps` writes it


def from_program(program: torch.export.ExportedProgram) -> Exported:
    signature, weights = program.graph_signature, {**program.state_dict, **program.constants}
    if any(spec.kind is not OutputKind.USER_OUTPUT for spec in signature.output_specs):
        raise CompileError(WRITES)
    inputs = []
    for spec, node in zip(
        signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True
    ):
        value = value_of(node)
        if spec.kind is not InputKind.USER_INPUT:
            inputs.append(weights.get(spec.target))
        elif isinstance(value, torch.Tensor):
            shape, strides = list(map(_formula, value.shape)), list(map(example_of, value.stride()))
            inputs.append(UserInput(node.name, value.dtype, shape, strides))
        elif hasattr(spec.arg, "value"):
            inputs.append(spec.arg.value)
        else:
            raise CompileError(f"the input {node.name!r} is neither a tensor nor a constant")
    ranges = {
        str(x): (float(r.lower), float(r.upper)) for x, r in program.range_constraints.items()
    }
    tree = "null"
    with suppress(NotImplementedError):  # a container that has no name to be saved under
        tree = pytree.treespec_dumps(program.call_spec.out_spec)
    return Exported(copy.deepcopy(program.graph_module), inputs, ranges, program._guards_code, tree)


WRITES = (
    "the program writes to a buffer or an input. Export it in evaluation mode, or use "
    '`torch.compile(model, backend="plait")`.'
)


def _formula(size: Any) -> int | Formula:
    if isinstance(size, int) or size.node.expr.is_number:
        return int(size)
    return Formula(sympy.srepr(size.node.expr), example_of(size))


def to_model(exported: Exported) -> AtenModel:
    round_scales(exported.module)
    graph, assumed = _traced(exported)
    capture, names = Capture(), _size_names(exported.inputs)
    given: dict[str, tuple[Use, Sequence[int | Formula]]] = {}
    tensors = [x for x in exported.inputs if isinstance(x, UserInput | torch.Tensor)]
    for node, x in zip(graph.find_nodes(op="placeholder"), tensors, strict=True):
        if not is_plain(value_of(node)):
            raise CompileError("the program has a tensor whose dtype or layout is not supported")
        if isinstance(x, UserInput):
            shape = tuple(n if isinstance(n, int) else names[n.text] for n in x.shape)
            capture.values[node] = capture.add_input(x.name, AtenType(DTYPES[str(x.dtype)], shape))
            given[x.name] = capture.values[node], x.shape
        else:
            capture.values[node] = to_array(x)
    Requirements(capture.emit, given).add(exported.ranges, [*exported.guards, *assumed])
    nodes = [x for x in graph.nodes if x.op in ("call_function", "get_attr")]
    nodes = [node for node in nodes if not is_traced_check(node)]
    _require_translations(nodes)
    for node in nodes:
        capture.add(node)
    results = graph.output_node().args[0]
    outputs = zip(_output_names(exported.output_tree, len(results)), results, strict=True)
    kept = {name: node for name, node in outputs if node is not None}
    specs = tuple(_output_spec(name, node) for name, node in kept.items())
    return AtenModel(capture.finish(list(kept.values())), specs)


class _Applied(torch.nn.Module):  # type: ignore[misc]
    """The program as a function of its tensors. Running it node by node keeps their origins."""

    def __init__(self, exported: Exported) -> None:
        super().__init__()
        self._exported = exported

    def forward(self, *tensors: torch.Tensor) -> Any:
        given, module = iter(tensors), self._exported.module
        kinds = UserInput | torch.Tensor
        inputs = [next(given) if isinstance(x, kinds) else x for x in self._exported.inputs]
        with fx.traceback.preserve_node_meta():
            return tuple(fx.Interpreter(module).run(*inputs))


def _traced(exported: Exported) -> tuple[fx.Graph, list[str]]:
    """The graph, and the guards under which its decompositions hold."""
    sizes = ShapeEnv()
    symbols: dict[str, Any] = {}
    texts: dict[sympy.Symbol, str] = {}  # how a guard spells each

    def length(x: UserInput, axis: int) -> Any:
        size = x.shape[axis]
        if isinstance(size, int):
            return size
        name, slope, offset = size.linear()
        if name not in symbols:
            example = max((size.example - offset) // slope, 2)
            source = ConstantSource(f"size{len(symbols)}")
            symbol = sizes.create_symbol(example, source, DimDynamic.DYNAMIC)
            low, high = exported.ranges.get(name, (2, math.inf))
            if max(low, 2) <= example <= high:
                sizes.constrain_symbol_range(symbol, int(max(low, 2)), int(min(high, 2**62)))
            symbols[name] = sizes.create_symintnode(symbol, hint=example)
            whole = f"L[{x.name!r}].size()[{axis}]"
            is_whole = (slope, offset) == (1, 0)
            texts[symbol] = whole if is_whole else f"(({whole} - {offset}) // {slope})"
        return symbols[name] * slope + offset

    def example(x: UserInput) -> torch.Tensor:
        axes = range(len(x.shape))
        order = sorted(axes, key=lambda axis: -x.strides[axis]) if all(x.strides) else axes
        return torch.empty_permuted([length(x, axis) for axis in axes], order, dtype=x.dtype)

    try:
        with (
            FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True),
            torch.no_grad(),
            _ignore_backend_decomps(),  # as export does, or a library's limits would be guards
        ):
            tensors = [
                example(x)
                if isinstance(x, UserInput)
                else torch.empty_strided(x.shape, x.stride(), dtype=x.dtype)
                for x in exported.inputs
                if isinstance(x, UserInput | torch.Tensor)
            ]
            module, signature = aot_export_module(
                _Applied(exported), tensors, decompositions=decompositions(), trace_joint=False
            )
    except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(f"PyTorch cannot trace the program: {error}") from error
    if signature.user_inputs_to_mutate:
        raise CompileError(WRITES)
    # As in export, a length of 1 is allowed though it was traced as one that does not broadcast.
    guards = (
        x.expr for x in sizes.guards if not (isinstance(x.expr, sympy.Ne) and x.expr.rhs == 1)
    )
    return module.graph, [_Printer(texts).doprint(guard) for guard in guards]


class _Printer(PythonPrinter):  # type: ignore[misc]
    def __init__(self, texts: Mapping[sympy.Symbol, str]) -> None:
        super().__init__()
        self._texts = texts

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self._texts.get(symbol, symbol.name)


def _require_translations(nodes: Sequence[fx.Node]) -> None:
    calls = (node for node in nodes if node.op == "call_function")
    known = {*OPERATORS, "as_strided"}
    if missing := {name_of(x.target): x for x in calls if name_of(x.target) not in known}:
        raise CompileError(
            f"there is no kernel for {', '.join(map(origin_of, missing.values()))}. A model "
            'runs without PyTorch; `torch.compile(model, backend="plait")` leaves these to it.'
        )


def _size_names(inputs: Sequence[Any]) -> dict[str, str]:
    """Export forgets the name of a `Dim`, so each is called after the first axis that has it."""
    names: dict[str, str] = {}
    for x in (x for x in inputs if isinstance(x, UserInput)):
        for axis, size in enumerate(x.shape):
            if isinstance(size, Formula):
                names.setdefault(size.text, f"{x.name}.{axis}")
    return names


def _output_spec(name: str, result: Any) -> TensorSpec:
    value = value_of(result) if isinstance(result, fx.Node) else result
    if type := type_of(value):
        shape = tuple(size if isinstance(size, int) else None for size in type.shape)
        return TensorSpec(name, type.dtype.numpy, shape)
    if not isinstance(number := example_of(value), int | float):
        raise CompileError(f"the output {name!r} is neither a tensor nor a number")
    return TensorSpec(name, np.asarray(number).dtype, ())


def _output_names(tree: str, count: int) -> list[str]:
    """A dict's keys, and positions elsewhere: "logits", "states.0", or "output" for a sole one."""

    def paths(spec: Mapping[str, Any]) -> Iterator[list[str]]:
        if spec["type"] is None:
            yield []
        keys = spec["context"]
        with suppress(TypeError, ValueError):
            keys = json.loads(keys)
        is_named = isinstance(keys, list) and len(keys) == len(spec["children_spec"])
        for position, child in enumerate(spec["children_spec"]):
            yield from ([str(keys[position] if is_named else position), *x] for x in paths(child))

    found = [[str(position)] for position in range(count)]
    with suppress(LookupError, TypeError, ValueError):
        if len(set(map(".".join, named := list(paths(json.loads(tree)[1]))))) == count:
            found = named
    return [".".join(x if x and not x[0].isdecimal() else ["output", *x]) for x in found]
