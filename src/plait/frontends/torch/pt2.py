"""Reads a .pt2 file, running nothing that it holds.

`torch.export.load` unpickles, and evaluates sizes and guards as Python. Here weights are read only
as raw bytes, a node may call only an operator on tensors, and no name in the file reaches code.
"""

import json
import math
import operator
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import torch
from torch import fx
from torch._export.serde import serialize

from plait.errors import CompileError, ModelError
from plait.frontends.torch.exporting import WRITES, Exported, UserInput
from plait.frontends.torch.formulas import Formula

_SCHEMA_VERSION = 8
_DAMAGE = (
    zipfile.BadZipFile,
    AttributeError,
    EOFError,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
)

_ARITHMETIC = "add sub mul floordiv mod pow truediv neg pos eq ne lt le gt ge and_ or_ getitem"
_SYMBOLIC = "sym_not sym_int sym_float sym_max sym_min sym_sqrt"
_HIGHER_ORDER = "cond while_loop scan map_impl wrap_with_set_grad_enabled wrap_with_autocast"
_FUNCTIONS = {
    "math.trunc": math.trunc,
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC.split()},
}
_BEYOND_TENSORS = ("from_file", "_print")
_ENUMERATIONS = {
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
}
_LITERALS = {"as_int": int, "as_float": float, "as_bool": bool, "as_string": str}


def read_pt2(file: BinaryIO) -> Exported:
    try:
        with zipfile.ZipFile(file) as zipped:
            return _Archive(zipped).program()
    except _DAMAGE as error:
        raise ModelError(f"it is damaged ({error!r})") from None


class _Archive:
    def __init__(self, zipped: zipfile.ZipFile) -> None:
        self._zipped = zipped
        marker = next(name for name in zipped.namelist() if name.endswith("/archive_format"))
        self._root = marker.removesuffix("archive_format")
        self._storages: dict[str, bytearray] = {}

    def program(self) -> Exported:
        if f"{self._root}models/model.json" not in self._zipped.namelist():
            raise ModelError("it holds no exported program. Write it with `torch.export.save`")
        program = json.loads(self._read("models/model.json"))
        if (version := program["schema_version"]["major"]) != _SCHEMA_VERSION:
            raise ModelError(f"its schema has version {version!r}, and not {_SCHEMA_VERSION}")
        if self._read("byteorder") != b"little":
            raise ModelError("its weights are big-endian")
        module = program["graph_module"]
        graph, signature = module["graph"], module["signature"]
        if any("user_output" not in spec for spec in signature["output_specs"]):
            raise CompileError(WRITES)
        weights = dict(self._weights())
        inputs = [
            _input(spec, graph["tensor_values"], weights) for spec in signature["input_specs"]
        ]
        ranges = {
            name: (
                float(x["min_val"] or 0),
                math.inf if x["max_val"] is None else float(x["max_val"]),
            )
            for name, x in program["range_constraints"].items()
        }
        guards = list(map(str, program.get("guards_code", ())))
        tree = module["module_call_graph"][0]["signature"]["out_spec"]
        return Exported(_Reader().module(graph), inputs, ranges, guards, tree)

    def _read(self, name: str) -> bytes:
        if self._zipped.getinfo(self._root + name).compress_type != zipfile.ZIP_STORED:
            raise ModelError(f"{name!r} is compressed, which `torch.export.save` never does")
        return self._zipped.read(self._root + name)

    def _weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        for kind in ("weights", "constants"):
            listed = json.loads(self._read(f"data/{kind}/model_{kind}_config.json"))["config"]
            for name, entry in listed.items():
                if entry["use_pickle"]:
                    raise ModelError(f"{name!r} is a pickle, which could run code, and is not read")
                yield name, self._tensor(f"data/{kind}/{entry['path_name']}", entry["tensor_meta"])

    def _tensor(self, member: str, meta: Mapping[str, Any]) -> torch.Tensor:
        dtype = _ENUMERATIONS["as_scalar_type"][meta["dtype"]]
        shape, strides = ([n["as_int"] for n in meta[key]] for key in ("sizes", "strides"))
        if 0 in shape:
            return torch.zeros(shape, dtype=dtype)
        if member not in self._storages:
            self._storages[member] = bytearray(self._read(member))
        flat = torch.frombuffer(self._storages[member], dtype=dtype)
        return flat.as_strided(shape, strides, meta["storage_offset"]["as_int"])


def _input(spec: Mapping[str, Any], types: Mapping[str, Any], weights: Mapping[str, Any]) -> Any:
    ((kind, content),) = spec.items()
    if kind in ("parameter", "buffer", "tensor_constant"):
        return weights[content[f"{kind}_name"]]
    if kind == "constant_input":
        return _Reader().argument(content["value"])
    if kind != "user_input" or "as_tensor" not in content["arg"]:
        raise CompileError("the program has an input that is neither a tensor nor a constant")
    name = str(content["arg"]["as_tensor"]["name"])
    shape = [
        int(n["as_int"]) if "as_int" in n else _formula(n["as_expr"]) for n in types[name]["sizes"]
    ]
    strides = [
        int(n["as_int"]) if "as_int" in n else _formula(n["as_expr"]).example
        for n in types[name]["strides"]
    ]
    return UserInput(name, _ENUMERATIONS["as_scalar_type"][types[name]["dtype"]], shape, strides)


def _formula(size: Mapping[str, Any]) -> Formula:
    return Formula(str(size["expr_str"]), int((size["hint"] or {"as_int": 2})["as_int"]))


def _target(name: str) -> Any:
    match name.split("."):
        case ["torch", "ops", "aten", packet, overload] if packet not in _BEYOND_TENSORS:
            op = getattr(getattr(torch.ops.aten, packet, None), overload, None)
            # TorchScript's own operators, such as `save`, are outside the dispatcher.
            if isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op.name()):
                return op
        case ["torch", "ops", "higher_order", known] if known in _HIGHER_ORDER.split():
            return getattr(torch.ops.higher_order, known)
    if name not in _FUNCTIONS:
        raise CompileError(f"the program calls {name!r}, which is not an operator that Plait loads")
    return _FUNCTIONS[name]


class _Reader:
    """Rebuilds one graph, with names of its own."""

    def __init__(self) -> None:
        self._graph, self._root = fx.Graph(), torch.nn.Module()
        self._values: dict[str, fx.Node] = {}

    def module(self, stored: Mapping[str, Any]) -> fx.GraphModule:
        for position, argument in enumerate(stored["inputs"]):
            self._bind(argument, self._graph.placeholder(f"input_{position}"))
        for node in stored["nodes"]:
            self._add(node)
        results = tuple(map(self.argument, stored["outputs"]))
        self._graph.output(results[0] if stored["is_single_tensor_return"] else results)
        return fx.GraphModule(self._root, self._graph)

    def argument(self, stored: Mapping[str, Any]) -> Any:
        ((kind, content),) = stored.items()
        if kind in _LITERALS:
            return _LITERALS[kind](content)
        if kind in _ENUMERATIONS:
            return _ENUMERATIONS[kind][content]
        if isinstance(content, list):
            return [self.argument({kind.removesuffix("s"): item}) for item in content]
        match kind:
            case "as_none":
                return None
            case "as_device":
                return torch.device("cpu")
            case "as_tensor" | "as_name":
                return self._values[content if kind == "as_name" else content["name"]]
            case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
                return self.argument(content)
            case "as_graph":
                name = f"body_{len(self._graph.nodes)}"
                self._root.add_module(name, _Reader().module(content["graph"]))
                return self._graph.get_attr(name)
        raise CompileError(
            f"the program has an argument of the kind {kind!r}, which is not supported"
        )

    def _add(self, stored: Mapping[str, Any]) -> None:
        target = _target(stored["target"])
        given = [(x["name"], self.argument(x["arg"])) for x in stored["inputs"]]
        args, kwargs = [value for _, value in given], {}
        if isinstance(target, torch._ops.OpOverload):
            named, formals = dict(given), target._schema.arguments
            args = [named.get(x.name, x.default_value) for x in formals if not x.kwarg_only]
            kwargs = {x.name: named[x.name] for x in formals if x.kwarg_only and x.name in named}
        is_list = len(stored["outputs"]) > 1
        if isinstance(target, torch._ops.HigherOrderOperator):
            args = [tuple(x) if isinstance(x, list) else x for x in args]
            is_list = not stored.get("is_hop_single_tensor_return")
        node = self._graph.call_function(target, tuple(args), kwargs)
        node.meta |= _origin(stored["metadata"])
        for position, result in enumerate(stored["outputs"]):
            is_whole = not is_list or (len(stored["outputs"]) == 1 and "as_tensors" in result)
            self._bind(result, node if is_whole else self._item(node, position))

    def _item(self, node: fx.Node, position: int) -> fx.Node:
        return self._graph.call_function(operator.getitem, (node, position))

    def _bind(self, stored: Mapping[str, Any], node: fx.Node) -> None:
        ((kind, content),) = stored.items()
        if kind == "as_tensors":
            for position, item in enumerate(content):
                self._values[item["name"]] = self._item(node, position)
        elif isinstance(content, dict) and (name := content.get("name", content.get("as_name"))):
            self._values[name] = node


def _origin(metadata: Mapping[str, str]) -> dict[str, Any]:
    modules = [entry.split(",") for entry in metadata.get("nn_module_stack", "").split(";")]
    stack = {entry[0]: (entry[1], entry[2]) for entry in modules if len(entry) == 3}
    return {"stack_trace": str(metadata.get("stack_trace", "")), "nn_module_stack": stack}
