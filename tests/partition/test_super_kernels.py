"""Which control flow becomes a super-kernel."""

import numpy as np
import pytest

from plait.ir.compound import INTEGER, ListType
from plait.ir.types import DType, TensorType
from plait.ir.verifier import verify
from plait.ops import containers
from plait.ops import elementwise as ew
from plait.ops.contractions import MatMul
from plait.ops.effects import HostCall
from plait.partition.cost_model import CostRule
from plait.partition.outline import outline
from plait.partition.super_kernels import cut_out_regions
from plait.transforms.simplify import simplify
from support.scripts import Function, program

MATRIX = TensorType(DType.FLOAT32, (256, 256))


def left_to_actors(module, is_forced=False):
    """The kinds of the control ops that remain, in order."""
    module = outline(module.map(simplify))
    rule = CostRule(module, is_forced, {})
    module = cut_out_regions(module, rule, lambda region: (region.op("name", (), False), ()))
    verify(module)
    names = (type(node.op).__name__ for node in module.walk())
    return [name for name in names if name in ("SuperKernel", "If", "While", "Call")]


def scramble(s, x, trips):
    return s.count(0, trips, lambda s, i, x: [s.apply(ew.XOR, x * 3, i)], x)[0]


def test_neighbouring_small_loops_share_one_super_kernel():
    module = program(lambda s, x: [scramble(s, x, 10) + scramble(s, x + 1, 10)], INTEGER)
    assert left_to_actors(module) == ["SuperKernel"]


def test_long_loops_that_could_run_side_by_side_get_one_each():
    module = program(lambda s, x: [scramble(s, x, 10**6) + scramble(s, x + 1, 10**6)], INTEGER)
    assert left_to_actors(module) == ["SuperKernel"] * 2
    assert left_to_actors(module, is_forced=True) == ["SuperKernel"]


def test_a_loop_of_coarse_steps_stays_with_the_actors():
    def body(s, x):
        return s.count(0, 10, lambda s, _, x: [s.emit(MatMul(), x, x)], x)

    assert left_to_actors(program(body, MATRIX)) == ["While"]
    assert left_to_actors(program(body, MATRIX), is_forced=True) == ["SuperKernel"]


@pytest.mark.parametrize(
    ("trips", "expected"),
    [(10, ["SuperKernel"]), (10**6, ["Call", "If", "SuperKernel", "Call", "Call"])],
)
def test_sibling_calls_stay_with_the_actors_only_over_heavy_leaves(trips, expected):
    @Function()
    def tree(s, n):
        def split(s):
            return [s.call(tree, n - 1)[0] + s.call(tree, n - 2)[0]]

        return s.choose(n > 0, lambda s: [scramble(s, n, trips)], split)

    module = program(lambda s, n: s.call(tree, n), INTEGER, functions=[tree])
    assert left_to_actors(module) == expected


@pytest.mark.parametrize("is_forced", [False, True])
def test_a_host_call_keeps_the_loops_around_it_on_actors_but_not_those_beside_it(is_forced):
    def trip(s, _, x):
        return s.effect(HostCall("negate", np.negative, (INTEGER,)), scramble(s, x, 5))

    module = program(lambda s, x: s.count(0, 5, trip, x), INTEGER, has_effects=True)
    assert left_to_actors(module, is_forced) == ["While", "SuperKernel"]


def test_a_list_never_crosses_the_edge_of_a_super_kernel():
    def extended(s, items):
        return s.count(0, 5, lambda s, i, x: s.control(containers.ListInsert(), x, i), items)

    def kept_inside(s):
        (items,) = extended(s, *s.control(containers.MakeList(INTEGER)))
        return s.control(containers.ListLength(), items)

    assert left_to_actors(program(kept_inside)) == ["SuperKernel"]
    assert left_to_actors(program(extended, ListType(INTEGER))) == ["While"]
