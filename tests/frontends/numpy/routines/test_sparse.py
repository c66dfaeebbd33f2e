import numpy as np
import pytest

import plait
from support.jitting import assert_alike

sparse = pytest.importorskip("scipy.sparse")


def products(a, x, y):
    return a @ x, a.dot(x[:, 0]), a.T @ y, y @ a, x.T @ a.T, a.shape, a.nnz


@pytest.mark.parametrize(
    ("kind", "dtype", "index"),
    [
        ("csr_array", "d", "i"),
        pytest.param("csc_matrix", "f", "l", marks=pytest.mark.conformance),
        pytest.param("csr_matrix", "D", "l", marks=pytest.mark.conformance),
    ],
)
def test_products_agree(kind, dtype, index, four_threads):
    jitted, rng = plait.jit(products, strict=True), np.random.default_rng(0)
    for rows, columns in [(900, 400), (5, 9), (300, 2)]:
        dense = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.2)
        a = getattr(sparse, kind)((dense * (1 + 1j) if dtype == "D" else dense).astype(dtype))
        a.indices, a.indptr = a.indices.astype(index), a.indptr.astype(index)
        x, y = rng.normal(size=(columns, 7)).astype(dtype), rng.normal(size=rows)
        assert_alike(jitted(a, x, y), products(a, x, y), 8 * (dtype == "D"))


def test_a_change_to_the_matrix_is_seen_and_a_bad_index_reads_nothing():
    jitted, a = plait.jit(lambda a, x: a * x, strict=True), sparse.csr_matrix(np.eye(3))
    assert jitted(a, np.arange(3.0)).tolist() == [0, 1, 2]
    a.data[1], a.indices[2], a.indptr[3] = 5, 2**30, 2**30
    assert jitted(a, np.arange(3.0)).tolist() == [0, 5, 0]


@pytest.mark.falls_back
@pytest.mark.filterwarnings("ignore::plait.FallbackWarning")
def test_all_else_is_left_to_scipy():
    a, x = sparse.csr_array(np.arange(4).reshape(2, 2)), np.arange(2)
    for function in (
        lambda a, x: a @ x,
        lambda a, x: (a * x).toarray(),
        lambda a, x: (a.T * 2) @ x,
    ):
        assert_alike(plait.jit(function)(a, x), function(a, x))
    with pytest.raises(ValueError, match="dimension mismatch"):
        plait.jit(lambda a, x: a @ x)(a, np.ones(3))
