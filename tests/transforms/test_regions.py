"""What the passes do to branches, loops and function values."""

import numpy as np
import pytest

from plait.compiler import compile_module
from plait.devices.cpu.device import CpuDevice
from plait.devices.cpu.loader import load
from plait.errors import RunValueError
from plait.ir.assumptions import Assumptions
from plait.ir.compound import FLAG, INTEGER, FunctionType
from plait.ir.graph import Module
from plait.ir.printer import format_module
from plait.ir.types import DType, TensorType
from plait.ir.verifier import verify
from plait.ops import elementwise as ew
from plait.ops.composites.branches import branch
from plait.ops.composites.loops import LoopOutputs, loop
from plait.ops.composites.products import matmul
from plait.ops.composites.reductions import reduce_sum
from plait.ops.composites.shaping import concatenate, narrow
from plait.ops.composites.tracer import Tracer, TracingBuilder
from plait.ops.control import Apply, Callee, Partial, Switch, While
from plait.ops.interpreter import interpret
from plait.options import Options
from plait.partition.outline import computes, outline
from plait.transforms.hoist import hoist
from plait.transforms.simplify import simplify

INPUTS = [np.float32([1, -2, 0.5]), np.array(True), np.array(3)]


def build(function):
    """The module of a function of a vector, a flag and a count."""
    composer = TracingBuilder(Assumptions())
    types = TensorType(DType.FLOAT32, (composer.assumptions.new_size("n"),)), FLAG, INTEGER
    x, flag, count = (Tracer(composer, composer.parameter("", type)) for type in types)
    results = function(x, flag, composer.size_of(count))
    return Module({"main": composer.finish([result.value for result in results])})


def optimised(module):
    result = module.map(simplify).reachable().map(hoist)
    verify(result)
    np.testing.assert_equal(interpret(result, INPUTS), interpret(module, INPUTS))
    return result


def names(nodes):
    return {getattr(node.op, "name", type(node.op).__name__) for node in nodes}


def only_loop(module):
    (op,) = (node.op for node in module.main.nodes if isinstance(node.op, While))
    return op


def repeated(count, start, step):
    return loop(start.composer, count, [start], lambda now: LoopOutputs([step(*now.carried)]))[0]


def test_a_branch_that_is_known_to_be_taken_replaces_its_node():
    def function(x, flag, count):
        arms = [lambda: [x.apply(ew.EXP)], lambda: [concatenate([x, x], 0)]]
        (y,) = branch(x.composer.constant(2) > 1, arms)
        return [y + x.composer.iota(y.shape[0]).cast(y.dtype)]

    assert names(optimised(build(function)).walk()).isdisjoint({"If", "exp"})


def test_a_constant_from_outside_decides_a_branch_inside():
    def function(x, flag, count):
        no = x.composer.constant(False)
        return repeated(count, x, lambda a: branch(no, [lambda: [-a], lambda: [abs(a)]])[0])

    assert names(optimised(build(function)).walk()).isdisjoint({"If", "abs"})


def test_a_loop_that_is_never_entered_disappears():
    module = build(lambda x, flag, count: repeated(0, x, lambda a: concatenate([a, a], 0)))
    assert "While" not in names(optimised(module).walk())


def test_a_loop_carries_only_what_changes_and_is_needed():
    def function(x, flag, count):
        def body(now):
            wanted, unchanged, helper, unread = now.carried
            carried = [wanted + unchanged * helper, unchanged, -helper, unread.apply(ew.EXP)]
            return LoopOutputs(carried, [abs(wanted)])

        return loop(x.composer, count, [x] * 4, body)[0][:2]

    op = only_loop(optimised(build(function)))
    assert op.carried == 3  # with the counter
    assert names(op.body.nodes).isdisjoint({"exp", "abs", "DynamicUpdateSlice"})


def test_invariant_work_leaves_nested_loops():
    def function(x, flag, count):
        return repeated(count, x, lambda a: repeated(count, a, lambda b: b + x.apply(ew.EXP))[0])

    module = optimised(build(function))
    assert "exp" in names(module.main.nodes) - names(only_loop(module).body.walk())


def test_an_invariant_that_is_larger_than_its_inputs_is_not_stored():
    def function(x, flag, count):
        def step(a):
            return reduce_sum((x.along(0, 2) - x) * a, [1]).reshape(a.shape)

        return repeated(count, x, step)

    assert "subtract" in names(only_loop(optimised(build(function))).body.nodes)


def test_work_that_relies_on_a_check_stays_behind_it():
    def function(x, flag, count):
        def step(a):
            x.assumptions.check(x.shape[0] - 3, "too short", (0, 0))
            return a + reduce_sum(narrow(x, 0, 0, 3), [0])

        return repeated(count, x, step)

    module = optimised(build(function))
    assert "Reduce" in names(only_loop(module).body.nodes)
    with pytest.raises(RunValueError, match="too short"):
        interpret(module, [INPUTS[0][:2], *INPUTS[1:]])


def test_a_known_function_value_is_called_by_name():
    def unary(op):
        composer = TracingBuilder(Assumptions())
        return composer.finish([composer.emit(op, composer.parameter("", INTEGER))])

    functions = {"abs": unary(ew.ABS), "negative": unary(ew.NEGATIVE)}

    def function(x, flag, count):
        composer, signature = x.composer, FunctionType((INTEGER,), (INTEGER,))
        choices = [composer.hold(Partial(Callee(name, signature))) for name in functions]
        chosen = composer.hold(Switch(), composer.constant(-1), *choices)
        return composer.control(Apply(), chosen, composer.sizes([count], ()))

    module = optimised(Module(functions | build(function).functions))
    assert list(module.functions) == ["main", "negative"]
    assert names(module.main.nodes).isdisjoint({"Switch", "Apply", "Partial"})


def test_work_is_put_off_so_that_it_fuses_with_what_follows_a_branch():
    def function(x, flag, count):
        early = x.apply(ew.EXP)
        return [early * branch(flag, [lambda: [x], lambda: [-x]])[0]]

    bodies = [op.body for op in computes(outline(optimised(build(function))))]
    assert [names(body.nodes) for body in bodies] == [{"negative"}, {"exp", "multiply"}]


@pytest.mark.parametrize("control", ["actors", "native"])
def test_a_weight_is_packed_and_stored_once_wherever_it_is_used(control):
    weight = np.random.default_rng(0).integers(-1, 2, (96, 96)).astype(np.float32)

    def function(x, flag, count):
        def step(a):
            return matmul(a, x.composer.constant(weight).transpose([1, 0]))

        def body(a):
            return branch(flag, [lambda: [-step(a)], lambda: [step(a)]])[0]

        return repeated(count, step(reduce_sum(x, [0]).broadcast([2, 96])), body)

    module = build(function)
    plan = compile_module(module, CpuDevice(), Options(control=control))
    (packed,) = (array for array in plan.weights if array.size > 96)
    assert packed.ndim > 2
    np.testing.assert_array_equal(load(plan).run(INPUTS), interpret(module, INPUTS))


def test_the_printer_nests_regions():
    module = build(lambda x, flag, count: branch(flag, [lambda: [x], lambda: [-x]]))
    assert format_module(module).splitlines() == [
        "function main(%0: float32[n], %1: bool[], %2: int64[]):",
        "  %3: float32[n] = If() %1 %0",
        "    region(%4: float32[n]):",
        "      return %4",
        "    region(%5: float32[n]):",
        "      %6: float32[n] = negative %5",
        "      return %6",
        "  return %3",
    ]
