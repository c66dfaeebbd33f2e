"""Damages valid models and their inputs. A seed decides everything, given the models.

Most mutations keep a model well-formed, so that it gets past the reader to the passes and kernels.
"""

import math
import random
from contextlib import suppress

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from support.capped import Trial

SMALL = (-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 16, 17, 33)
HUGE = (2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**62), -(2**63))
FLOATS = (0.0, -0.0, -1.0, 0.5, 3.0, 1e-40, 1e-9, 1e9, 3e38, -3e38, math.inf, -math.inf, math.nan)
DTYPES = ("bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64")
WORDS = ("", "SAME_UPPER", "VALID", "reflect", "wrap", "cubic", "reverse", "max", "ii,...j->j...")
_MAX_ELEMENTS = 1 << 16


def mutated(seed, models):
    """A description and a trial. `models` has the proto and the inputs of each, by name."""
    rng = random.Random(seed)
    name = rng.choice(list(models))
    mutant = _Mutant(rng, *models[name])
    steps = rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=rng.randint(1, 3))
    steps += [step for step in (_Mutant.freeze_inputs, _Mutant.free_sizes) if rng.random() < 0.4]
    for step in steps:
        with suppress(_NothingToChoose):
            step(mutant)
    source = mutant.proto.SerializeToString()
    if rng.random() < 0.08:
        source = _damaged(source, rng)
    calls = [dict(mutant.inputs)]
    for step in rng.choices([_Mutant.change_value, _Mutant.resize_axis], k=2):
        with suppress(_NothingToChoose):
            step(mutant)
            calls.insert(0, dict(mutant.inputs))
    options = {"timeout": 1, "memory_limit": 256 << 20}
    options |= rng.choice([{}, {}, {"fuse": False}, {"control": "actors"}])
    description = f"seed {seed}, {name}: {', '.join(step.__name__ for step in steps)}"
    return description, Trial(source, tuple(calls), tuple(options.items()))


def _damaged(source, rng):
    place = rng.randrange(len(source))
    byte = bytes([rng.randrange(rng.choice([8, 128, 256]))])
    return source[:place] + rng.choice([b"", byte + source[place + 1 :], byte + source[place:]])


class _NothingToChoose(Exception):
    pass


class _Mutant:
    def __init__(self, rng, proto, inputs):
        self.rng, self.proto, self.inputs = rng, onnx.ModelProto(), dict(inputs)
        self.proto.CopyFrom(proto)
        for info in self.proto.graph.output:  # so that an output may change its dtype
            if info.type.tensor_type.elem_type != onnx.TensorProto.STRING:
                info.ClearField("type")

    # The structure

    def change_attribute(self):
        """Sets one that the operator has, whether or not the node gave it."""
        node = self._node()
        with suppress(onnx.defs.SchemaError):
            known = onnx.defs.get_schema(node.op_type, self._opset(), node.domain).attributes
            name = self._choose(sorted(known))
            if name not in (given.name for given in node.attribute):
                node.attribute.add(name=name, type=int(known[name].type))
        attribute = self._choose(node.attribute)
        if attribute.type == AttributeProto.INT:
            attribute.i = self._integer()
        elif attribute.type == AttributeProto.FLOAT:
            attribute.f = self.rng.choice(FLOATS)
        elif attribute.type == AttributeProto.STRING:
            attribute.s = self.rng.choice(WORDS).encode()
        elif attribute.type == AttributeProto.INTS:
            self._edit(attribute.ints, self._integer)
        elif attribute.type == AttributeProto.FLOATS:
            self._edit(attribute.floats, lambda: self.rng.choice(FLOATS))
        elif attribute.type == AttributeProto.STRINGS:
            self._edit(attribute.strings, lambda: b"Relu")
        elif attribute.HasField("t"):
            array = numpy_helper.to_array(attribute.t)
            change = self.rng.choice([self._with_new_value, self._reshaped])
            attribute.t.CopyFrom(numpy_helper.from_array(change(array)))

    def drop_attribute(self):
        attributes = self._node().attribute
        attributes.remove(self._choose(attributes))

    def rewire(self):
        names = ["", *self.inputs, *(name for node in self._nodes() for name in node.output)]
        self._edit(self._node().input, lambda: self.rng.choice(names))

    def change_outputs(self):
        self._edit(self._node().output, lambda: self.rng.choice(["", "extra"]))

    def change_operator(self):
        node = self._node()
        alike = {
            schema.name
            for schema in onnx.defs.get_all_schemas()
            if schema.min_input <= len(node.input) <= schema.max_input and not schema.domain
        }
        node.op_type = self._choose(sorted(alike))
        del node.attribute[:]

    def change_opset(self):
        self._choose(self.proto.opset_import).version = self.rng.randrange(30)

    def append_node(self):
        """So that there is something to fuse."""
        output = self._choose(self.proto.graph.output)
        x, y = output.name, f"{output.name}'"
        axis, step = self.rng.randint(-2, 1), self.rng.choice([-2, -1, 1, 3])
        op_type, operands, attributes = self.rng.choice(
            [
                ("Slice", [[self._integer()], [self._integer()], [axis], [step]], {}),
                ("Gather", [[self._integer(), 0]], {"axis": axis}),
                ("Pad", [[self._integer(), self._integer()], None, [axis]], {}),
                ("Reshape", [[self._integer(), -1]], {}),
                ("Expand", [[self._integer(), 1, 1]], {}),
                ("Concat", [x], {"axis": axis}),
                ("Softmax", [], {"axis": axis}),
                ("ReduceSum", [[axis]], {}),
                ("Transpose", [], {}),
                ("MatMul", [x], {}),
                ("Mul", [x], {}),
            ]
        )
        names = [x]
        for n, operand in enumerate(operands):
            names.append(f"{y}{n}" if isinstance(operand, list) else operand or "")
            if isinstance(operand, list):
                self._add_weight(names[-1], np.array(operand, np.int64))
        self.proto.graph.node.append(helper.make_node(op_type, names, [y], **attributes))
        output.name = y

    # The inputs, whose declarations follow them

    def change_value(self):
        name = self._tensor_name()
        self.inputs[name] = self._with_new_value(self.inputs[name])

    def resize_axis(self):
        """Gives all axes of one length another, so that the inputs are likely to still fit."""
        old = self._choose(self.inputs[self._tensor_name()].shape)
        new = abs(self.rng.choice(SMALL))
        for name, x in self.inputs.items():
            if isinstance(x, np.ndarray):
                self.inputs[name] = _resized(x, [new if n == old else n for n in x.shape])

    def resize_inputs(self):
        self.resize_axis()
        self._declare()

    def reshape_input(self):
        name = self._tensor_name()
        self.inputs[name] = self._reshaped(self.inputs[name])
        self._declare()

    def retype_inputs(self):
        first, dtype = self._tensor_name(), self.rng.choice(DTYPES)
        old, is_alone = self.inputs[first].dtype, self.rng.random() < 0.4
        for name in [first] if is_alone else self._tensor_names():
            if self.inputs[name].dtype == old:
                with np.errstate(all="ignore"):
                    self.inputs[name] = self.inputs[name].astype(np.float64).astype(dtype)
        self._declare()

    def declare_huge_size(self):
        info = self._choose(self.proto.graph.input)
        self._choose(info.type.tensor_type.shape.dim).dim_value = abs(self.rng.choice(HUGE[:6]))

    def freeze_inputs(self):
        """Some become weights, which passes fold and pack."""
        for position, name in enumerate(self._tensor_names()):
            if self.rng.random() < (0.8 if position else 0.2):
                self._add_weight(name, self.inputs.pop(name))

    def free_sizes(self):
        for info in self.proto.graph.input:
            for dim in info.type.tensor_type.shape.dim:
                if self.rng.random() < 0.6:
                    dim.dim_param = self.rng.choice(["", f"n{dim.dim_value}"])

    # Choices

    def _choose(self, items):
        if not len(items):
            raise _NothingToChoose
        return self.rng.choice(items)

    def _integer(self):
        return self.rng.choice(HUGE if self.rng.random() < 0.25 else SMALL)

    def _edit(self, items, make):
        place, roll = self.rng.randrange(len(items) or 1), self.rng.random()
        if not items or roll < 0.15:
            items.extend(make() for _ in range(self.rng.choice([1, 1, 2, 4])))
        elif roll < 0.3:
            del items[place]
        else:
            items[place] = make()

    def _nodes(self):
        nodes = list(self.proto.graph.node)
        for node in nodes:
            nodes += (inner for attribute in node.attribute for inner in attribute.g.node)
        return nodes

    def _node(self):
        return self._choose(self._nodes())

    def _opset(self):
        return self.proto.opset_import[0].version

    def _tensor_names(self):
        pairs = self.inputs.items()
        return [name for name, x in pairs if isinstance(x, np.ndarray) and x.dtype.kind not in "OU"]

    def _tensor_name(self):
        return self._choose(self._tensor_names())

    def _with_new_value(self, array):
        if not array.size or array.dtype.kind not in "iuf":
            return array
        value = self.rng.choice(FLOATS) if array.dtype.kind == "f" else self._integer()
        place = self.rng.choice([self.rng.randrange(array.size)] * 3 + [slice(None)])
        array = array.copy()
        with np.errstate(all="ignore"):
            array.reshape(-1)[place] = np.array(value).astype(array.dtype)
        return array

    def _reshaped(self, array):
        shape = list(array.shape)
        self._edit(shape, lambda: abs(self.rng.choice(SMALL)))
        return _resized(array, shape)

    def _add_weight(self, name, array):
        self.proto.graph.initializer.append(numpy_helper.from_array(array, name))

    def _declare(self):
        names = self._tensor_names()
        for info in self.proto.graph.input:
            if info.name in names and info.type.HasField("tensor_type"):
                x = self.inputs[info.name]
                code = helper.np_dtype_to_tensor_dtype(x.dtype)
                info.type.CopyFrom(helper.make_tensor_type_proto(code, x.shape))


def _resized(array, shape):
    return np.resize(array, shape) if math.prod(shape) <= _MAX_ELEMENTS else array


_WEIGHTS = {
    _Mutant.change_attribute: 10,
    _Mutant.change_value: 8,
    _Mutant.resize_inputs: 5,
    _Mutant.reshape_input: 4,
    _Mutant.append_node: 4,
    _Mutant.retype_inputs: 3,
    _Mutant.change_operator: 2,
    _Mutant.rewire: 2,
    _Mutant.change_outputs: 1,
    _Mutant.drop_attribute: 1,
    _Mutant.change_opset: 1,
    _Mutant.declare_huge_size: 1,
}
