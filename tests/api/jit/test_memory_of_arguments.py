"""Strides, overlaps and views: what a function does to memory is what NumPy would do."""

import numpy as np
import pytest

import plait
from support.jitting import assert_alike


def unaligned(x):
    copy = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1],
    "sliced": lambda x: x[1:, ::2],
    "unaligned": unaligned,
    "big-endian": lambda x: x.astype(">f8"),
    "big-endian and transposed": lambda x: x.astype(">f8").T,
}


def grid(rows=4):
    return np.arange(rows * 67.0).reshape(rows, 67)


@plait.jit
def reads(x):
    return x[1:] * 2 - x[:-1].sum(axis=0)


@plait.jit
def writes(x):
    x[1:] += x[:-1]
    x.ravel()[0] = -1  # which reaches x only if that is C-ordered


@plait.jit
def accumulate(target, source):
    for i in range(len(target)):
        target[i] += 2 * source[i]
    return source.sum()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_is_read_and_written(layout):
    ours, theirs = layout(grid()), layout(grid())
    assert_alike(reads(ours), reads.__wrapped__(theirs))
    writes(ours), writes.__wrapped__(theirs)
    assert_alike(ours, theirs)


def test_a_broadcast_or_read_only_array_is_read_and_never_written():
    for x in (np.broadcast_to(grid()[0], (4, 67)), np.frombuffer(grid().tobytes()).reshape(4, 67)):
        assert_alike(reads(x), reads.__wrapped__(x))
        with pytest.raises(ValueError, match="`x`, which is read-only"):
            plait.jit(writes, strict=True)(x)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x[:30], x[30:60]),
        lambda x: (x, x),
        lambda x: (x[1:], x[:-1]),
        lambda x: (x[:-1], x[1:]),
        lambda x: (x, x[::-1]),
        lambda x: (x[:60:2], x[1:60:2]),
    ],
    ids=["apart", "same", "ahead", "behind", "reversed", "interleaved"],
)
def test_arguments_that_overlap_see_each_others_writes(pick):
    ours, theirs = np.arange(67), np.arange(67)
    assert_alike(accumulate(*pick(ours)), accumulate.__wrapped__(*pick(theirs)))
    assert_alike(ours, theirs)


def test_strides_that_keep_changing_cause_few_compiles():
    jitted = plait.jit(accumulate)
    for width in range(2, 40):
        ours, theirs = (np.arange(width * width).reshape(width, width) for _ in range(2))
        jitted(ours[:, -1], ours[0]), accumulate.__wrapped__(theirs[:, -1], theirs[0])
        assert_alike(ours, theirs)
    assert len(jitted._variants) <= 4


def test_overlapping_arguments_of_two_dtypes_are_refused():
    x = np.arange(8)
    with pytest.raises(plait.CompileError, match="`target` and `source`"):
        plait.jit(accumulate, strict=True)(x, x.view(np.int32))


@pytest.mark.parametrize("layout", [np.asarray, LAYOUTS["fortran"], LAYOUTS["reversed"]])
def test_a_result_that_is_a_view_aliases_its_argument(layout):
    def parts(x, row):
        return x, x[row, ::-2], x * 1

    x = layout(grid())
    same, view, fresh = results = plait.jit(parts)(x, 2)
    assert_alike(results, parts(x, 2))
    assert same is x
    view[0], fresh[0, 0] = -5, -7
    assert x[2, -1] == -5
    assert x[0, 0] != -7


def test_a_read_only_view_may_overlap_the_array_that_is_written():
    ours, theirs = np.arange(67), np.arange(67)
    accumulate(ours[1:], np.broadcast_to(ours[:1], 66))
    accumulate.__wrapped__(theirs[1:], np.broadcast_to(theirs[:1], 66))
    accumulate(ours, np.broadcast_to(ours[5:6], 67))
    accumulate.__wrapped__(theirs, np.broadcast_to(theirs[5:6], 67))
    assert_alike(ours, theirs)
    with pytest.raises(ValueError, match="`target`, which is read-only"):
        plait.jit(accumulate, strict=True)(np.broadcast_to(ours, 67), ours[::-1])
