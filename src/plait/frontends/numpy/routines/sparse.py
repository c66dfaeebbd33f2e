"""Sparse matmul: a CSR or CSC matrix of SciPy's, times a dense vector or matrix."""

from typing import NamedTuple

import numpy as np

from plait.errors import CompileError
from plait.frontends.numpy.derivatives import differentiable
from plait.frontends.numpy.functions.products import bilinear
from plait.frontends.numpy.routines.calling import extern
from plait.frontends.numpy.tensors import TracedTensor
from plait.ir.sizes import Size, ceil_divide, maximum, product
from plait.ops.composites.tracer import Tracer
from plait.ops.externs import (
    CArgument,
    CCall,
    CellTable,
    ExternCall,
    FirstRow,
    InputRows,
    OutputRows,
    RunLength,
)

_ENTRIES_PER_RUN = 1 << 15
"""A smaller matmul is done before its vectors could move to another core and back."""


class Compressed(NamedTuple):
    """SciPy's `data`, `indices` and `indptr`. A CSC matrix is the transpose of a CSR one."""

    values: TracedTensor
    places: TracedTensor
    starts: TracedTensor
    shape: tuple[Size, Size]
    is_by_rows: bool

    def transposed(self) -> "Compressed":
        return self._replace(shape=self.shape[::-1], is_by_rows=not self.is_by_rows)

    def times(self, x: TracedTensor) -> TracedTensor:
        """Rows are shared among threads. Columns are not, since they add into the same results."""
        assumptions, (rows, columns) = x.trace.assumptions, self.shape
        fits = (
            np.result_type(self.values.dtype, x.dtype).char in "fdFD"
            and x.ndim in (1, 2)
            and (self.values.ndim, self.places.ndim, self.starts.ndim) == (1, 1, 1)
            and self.places.dtype == self.starts.dtype in (np.int32, np.int64)
            and assumptions.assume_equal(x.shape[0], columns)
            and assumptions.assume_equal(self.places.size, self.values.size)
            and assumptions.assume_equal(self.starts.size, self.shape[not self.is_by_rows] + 1)
        )
        if not fits:
            raise CompileError(
                "a sparse matrix is compiled only times a vector or a matrix whose length fits it, "
                "and in floats"
            )
        return bilinear(self._times, self.values, x).reshape((rows, *x.shape[1:]))

    @differentiable
    def _times(self, values: Tracer, x: Tracer) -> Tracer:
        (rows, columns), width, entries = self.shape, product(x.shape[1:]), values.shape[0]
        lines: tuple[CArgument, ...]
        if self.is_by_rows:
            runs = maximum(entries * width // _ENTRIES_PER_RUN, 1)
            lines, count, run = (FirstRow(), RunLength(), columns), rows, rows // runs + 1
        else:
            lines, count, run = (0, columns, rows), 1, 1
        cells = *map(InputRows, range(4)), OutputRows(), entries, *lines, width
        symbol = f"plait:sparse_{x.dtype.numpy.char}{self.places.dtype.itemsize}"
        call = CCall(symbol, (CellTable((*cells, int(self.is_by_rows))),))
        cycles = (ceil_divide(entries, maximum(count, 1)) + 2) * (ceil_divide(width, 4) + 1)
        op = ExternCall(
            (call,), x.dtype, count, width * (1 if self.is_by_rows else rows), cycles, run
        )
        operands = values, self.places.real, self.starts.real, x.reshape([product(x.shape)])
        return extern(self.values.trace, op, *operands)
