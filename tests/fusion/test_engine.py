"""The merges that the engine refuses, whichever pattern proposes them, and why."""

import pytest

from plait.devices.cpu.device import CpuDevice
from plait.fusion.areas import MAX_NODES
from plait.fusion.engine import FusePattern, fuse, split
from plait.fusion.fused import Mode
from plait.fusion.patterns import Recompute
from plait.ir.graph import Origin, Pattern
from plait.ir.types import DType
from plait.ops.assembling import Gather
from plait.ops.contractions import MatMul
from plait.ops.elementwise import ADD, EXP, MAXIMUM, MINIMUM, NEGATIVE, SUBTRACT, TANH
from plait.ops.reductions import Reduce
from plait.ops.sources import Constant
from plait.ops.views import Slice, Transpose
from support.graphs import Sketch, assert_runs_as_interpreted, compiled, in_formats, small_integers
from support.random_graphs import random_graph

SWAP = Transpose((1, 0))


class Everything(FusePattern):
    def candidates(self, areas, area):
        yield from area.inputs


def product(b, left=None, right=None):
    return b.emit(MatMul(), left or b.input(8, 8), right or b.input(8, 8))


def with_its_own_transpose(b):
    y = b.apply(EXP, b.input(8, 8))
    return [b.apply(ADD, y, b.emit(SWAP, y))]


def sums_of_two_lengths(b):
    return [b.apply(ADD, *(b.emit(Reduce(ADD, (1,)), b.input(8, n)) for n in (5, 7)))]


def sums_of_rows_along_columns(b):
    x = b.input(8, 8)
    return [b.apply(SUBTRACT, x, b.emit(SWAP, b.emit(Reduce(ADD, (1,)), x)))]


def two_products(b):
    return [b.apply(ADD, product(b), product(b))]


def arithmetic_before_a_product(b):
    return [product(b, b.apply(EXP, b.input(8, 8)))]


def part_of_a_product(b):
    return [b.emit(Slice((0, 0), (4, 8), (1, 1)), product(b))]


def transposed_product(b):
    return [b.emit(SWAP, product(b))]


def transposed_left_operand(b):
    return [product(b, b.emit(SWAP, b.input(8, 8)))]


def scores_that_are_a_result(b):
    weights = b.softmax(scores := product(b), 1)
    return [product(b, weights), scores]


def softmax_across_the_rows(b):
    return [product(b, b.softmax(product(b), 0))]


def gathered_bias(b):
    bias = b.emit(Gather(0), b.input(5), b.input(8, 8, dtype=DType.INT64))
    weights = b.softmax(product(b), 1)
    return [product(b, b.apply(ADD, weights, bias))]


def reasons(program, patterns):
    b = Sketch()
    graph = b.finish(program(b))
    assert_runs_as_interpreted(compiled(graph), graph, small_integers(graph), 1e-4)
    return [refusal.reason for refusal in fuse(graph, patterns).refusals]


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (with_its_own_transpose, "a value would be computed at several indices"),
        (sums_of_two_lengths, "their sizes differ"),
        (sums_of_rows_along_columns, "a reduction's result is needed outside its own row"),
        (two_products, "a contraction shares its kernel with no other sum"),
        (arithmetic_before_a_product, "a contraction reads each element many times"),
        (part_of_a_product, "an epilogue must use each element of the product once"),
        (transposed_product, "output would not be contiguous"),
        (transposed_left_operand, "first input would not be contiguous"),
    ],
)
def test_a_wrong_or_wasteful_merge_is_refused_with_its_reason(program, reason):
    found = reasons(program, [Everything()])
    assert any(reason in text for text in found), found


@pytest.mark.parametrize(
    "program", [scores_that_are_a_result, softmax_across_the_rows, gathered_bias]
)
def test_what_only_looks_like_attention_keeps_its_products_apart(program):
    b = Sketch()
    graph = b.finish(program(b))
    areas = fuse(graph, CpuDevice.fuse_patterns).areas
    assert sum(area.pattern is Pattern.CONTRACTION for area in areas) == 2
    assert_runs_as_interpreted(compiled(graph), graph, small_integers(graph), 1e-4)


def test_a_merge_that_would_make_a_cycle_is_refused_and_names_both_ops():
    b = Sketch()
    first = b.apply(EXP, b.input(8, 8))
    last = b.apply(ADD, first, product(b, first))

    class FirstIntoLast(FusePattern):
        def candidates(self, areas, area):
            if area.dominant is last.node:
                yield from (source for source in area.inputs if source.dominant is first.node)

    fused = fuse(b.finish([last]), [FirstIntoLast()])
    (refusal,) = fused.refusals
    assert len(fused.areas) == 3
    assert (refusal.producer, refusal.consumer) == (first.node, last.node)
    assert (refusal.pattern, refusal.reason) == ("FirstIntoLast", "a third area lies between them")


def test_a_formula_that_reuses_its_values_may_pass_the_size_cap():
    b = Sketch()
    values = [b.input(19), b.input(19)]
    for n in range(2 * MAX_NODES):
        values.append(
            b.apply(MAXIMUM if n % 2 else MINIMUM, values[-1], values[len(values) // 2 - 1])
        )
    graph = b.finish([values[-1]])
    assert len(fuse(graph, CpuDevice.fuse_patterns).areas) == 1
    assert_runs_as_interpreted(compiled(graph), graph, small_integers(graph))


def test_a_long_chain_is_cut_at_the_size_cap():
    b = Sketch()
    y = b.input(19)
    for _ in range(2 * MAX_NODES + 1):
        y = b.apply(NEGATIVE, y)
    graph = b.finish([y])
    fused = fuse(graph, CpuDevice.fuse_patterns)
    assert [len(area.nodes) for area in fused.areas] == [MAX_NODES, MAX_NODES, 1]
    assert {str(MAX_NODES) in refusal.reason for refusal in fused.refusals} == {True}
    assert_runs_as_interpreted(compiled(graph), graph, small_integers(graph))


def test_an_area_takes_its_hardest_op_as_dominant_and_splits_back_into_basic_ones():
    b = Sketch()
    b.origin = Origin("dense")
    dense = product(b)
    b.origin = Origin("activation")
    (area,) = fuse(b.finish([b.apply(TANH, dense)]), CpuDevice.fuse_patterns).areas
    assert area.dominant is dense.node
    assert (area.pattern, area.mode) == (Pattern.CONTRACTION, Mode.COMPOSITE)
    assert area.origins == ("dense", "activation")
    assert [(part.mode, part.origins) for part in split(area)] == [
        (Mode.BASIC, ("dense",)),
        (Mode.BASIC, ("activation",)),
    ]


WITHOUT_RECOMPUTE = [p for p in CpuDevice.fuse_patterns if not isinstance(p, Recompute)]


@pytest.mark.parametrize("patterns", [WITHOUT_RECOMPUTE, [Everything()]], ids=["cpu", "all"])
def test_areas_of_random_graphs_are_in_order_and_compute_nothing_twice(patterns):
    for seed in range(60):
        graph = in_formats(random_graph(seed, steps=25), CpuDevice())
        areas = fuse(graph, patterns).areas
        ready = {*graph.parameters, *(n.output for n in graph.nodes if isinstance(n.op, Constant))}
        for area in areas:
            assert ready.issuperset(area.inputs), seed
            ready.update(area.outputs)
        assert ready.issuperset(graph.results), seed
        free = (Pattern.VIRTUAL, Pattern.RESHAPE, Pattern.BROADCAST)
        computed = [node for area in areas for node in area.nodes if node.op.pattern not in free]
        assert len(computed) == len(set(computed)), seed
