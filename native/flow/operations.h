// What the value actors do. src/plait/runtime/flow.py describes each operation.
#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "flow/heap.h"

namespace plait::flow {

enum class Operation {
  kTuple,
  kList,
  kUnpack,
  kLength,
  kGet,
  kInsert,
  kErase,
  kStack,
  kConcatenate,
  kNone,
  kIsPresent,
  kContent,
  kMeasure,
  kOwn,
  kFlatten,
};

bool is_well_formed(Operation operation, size_t inputs, size_t outputs);

// Any operation but kUnpack. It leaves null in each input whose reference it takes.
Held<> evaluate(Operation operation, size_t axis, std::span<Value*> inputs, Heap& heap);

// The position among `count` that `position` means, where a negative one counts from the end.
size_t resolve(int64_t position, size_t count, bool may_be_end = false);

// The shape of the items joined along `axis`, in `shape`. There is at least one.
std::span<const int64_t> joined_shape(std::span<Value*> items, size_t axis, bool is_new_axis,
                                      std::array<int64_t, kMaxAxes>& shape);

// A new bundle with the items of `first`, if there is one, and then `rest`, which it takes.
Held<Bundle> join(Value::Kind kind, Bundle* first, std::span<Value*> rest, Heap& heap);

}  // namespace plait::flow
