"""The builder, the printer, the verifier and the driver of passes."""

import numpy as np
import pytest

from plait.ir.builder import Builder
from plait.ir.compound import FLAG, INTEGER, FunctionType
from plait.ir.graph import Graph, IllTyped, Module, Node, Origin, Value
from plait.ir.printer import format_module
from plait.ir.rewriting import rewrite
from plait.ir.sizes import as_atom, symbol
from plait.ir.types import DType, TensorType
from plait.ir.verifier import VerificationError, verify
from plait.ops.control import Call, Callee, If
from plait.ops.elementwise import ADD, COS, EXP, MULTIPLY
from plait.ops.interpreter import interpret
from plait.ops.sizing import BindSize
from plait.ops.sources import Iota, SizeValues

N = symbol("n")
VECTOR = TensorType(DType.FLOAT32, (N,))


def exp_plus_self():
    builder = Builder()
    x = builder.parameter("x", VECTOR)
    builder.emit(COS, x)
    builder.origin = Origin("line 1\n\x1b[2J")
    return builder.finish([builder.emit(ADD, builder.emit(EXP, x), x)])


def test_the_printer_shows_live_nodes_and_escapes_origins():
    assert format_module(Module({"main": exp_plus_self()}, (N - 2,))).splitlines() == [
        "guard n - 2 >= 0",
        "function main(%0 'x': float32[n]):",
        r"  %1: float32[n] = exp %0  # 'line 1\n\x1b[2J'",
        r"  %2: float32[n] = add %1 %0  # 'line 1\n\x1b[2J'",
        "  return %2",
    ]


def test_the_builder_refuses_to_broadcast():
    builder = Builder()
    x, y = builder.parameter("x", VECTOR), builder.parameter("y", VECTOR.with_shape((1,)))
    with pytest.raises(IllTyped, match="add needs inputs of one type"):
        builder.emit(ADD, x, y)


def broken_modules():
    graph = exp_plus_self()
    (x,), (exp, add) = graph.parameters, graph.nodes
    m = symbol("m")

    def of(*nodes, results=(), guards=()):
        return Module({"main": Graph((x,), nodes, results)}, guards)

    def choosing(*branches):
        flag = Value(FLAG)
        node = Node(If(branches), (flag, x), VECTOR, Origin())
        return Module({"main": Graph((flag, x), (node,), ())})

    inner = Value(VECTOR)
    leaky = Graph((inner,), (), (x,))
    count = Node(SizeValues((3,), ()), (), INTEGER, Origin())
    signature = FunctionType((VECTOR,), ())
    return {
        "a result is not": choosing(leaky, leaky),
        "binds a size a second time": of(
            count, Node(BindSize(as_atom(N)), count.outputs, (), Origin())
        ),
        "no function 'f'": of(Node(Call(Callee("f", signature)), (x,), (), Origin())),
        "not have the signature": of(
            Node(Call(Callee("main", signature)), (x,), (), Origin()), results=(x,)
        ),
        "before it is defined": of(add, exp),
        "appears twice": of(exp, exp),
        "takes 2 inputs": of(Node(ADD, (x,), VECTOR, Origin())),
        "is typed": of(Node(EXP, (x,), VECTOR.with_shape((3,)), Origin())),
        "has a size that no": of(Node(Iota(m), (), TensorType(DType.INT64, (m,)), Origin())),
        "result is not defined": of(exp, results=(add.output,)),
        "the guard": of(guards=(m - 1,)),
    }


@pytest.mark.parametrize("fault", broken_modules())
def test_the_verifier_names_each_fault(fault):
    with pytest.raises(VerificationError, match=fault):
        verify(broken_modules()[fault])


def test_a_rewrite_reaches_users_and_leaves_the_old_graph_alone():
    def square_for_exp(builder, node, inputs):
        return builder.emit(MULTIPLY, *inputs, *inputs) if node.op == EXP else None

    graph, x = exp_plus_self(), np.float32([1, 2, 3])
    rewritten = rewrite(graph, square_for_exp)
    verify(Module({"main": rewritten}))
    np.testing.assert_array_equal(interpret(rewritten, [x])[0], x * x + x)
    np.testing.assert_array_equal(interpret(graph, [x])[0], np.exp(x) + x)
    assert rewritten.nodes[0].origin == graph.nodes[0].origin
