// NumPy arrays over the runtime's memory.
#pragma once

#include <optional>
#include <span>
#include <type_traits>

#include "core/segment.h"
#include "memory/block.h"
#include "python/numpy.h"

namespace plait {

void initialise_arrays();

// Nothing, unless it is a native bool, integer or real float, or a narrow type of ml_dtypes.
std::optional<DType> dtype_of(PyArray_Descr* descr);
// The dtype that `spelling` names. Throws unless it is one of those.
DType parse_dtype(nb::handle spelling);

static_assert(std::is_same_v<npy_intp, int64_t> && NPY_MAXDIMS == kMaxAxes);

inline std::span<const int64_t> shape_of(PyArrayObject* array) {
  return {PyArray_DIMS(array), static_cast<size_t>(PyArray_NDIM(array))};
}

// A writable C-ordered array that releases `block` when it and its views are gone.
nb::object adopt(Block block, DType dtype, std::span<const int64_t> shape);

// An aligned array outside the pool.
nb::object aligned_empty(std::span<const int64_t> shape, DType dtype);

}  // namespace plait
