#include "flow/operations.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace plait::flow {
namespace {

Bundle& as_list(Value* value) { return as_bundle(value, Value::Kind::kList); }

template <typename T>
Held<> scalar(DType dtype, T number, Heap& heap) {
  auto result = heap.tensor(dtype, {}, sizeof number);
  std::memcpy(result->data, &number, sizeof number);
  return result;
}

// A list with these items and room for `capacity`, which the caller may change. Cells double in
// size, so a run of appends takes linear time.
Held<Bundle> changeable(Value*& input, size_t capacity, Heap& heap) {
  Bundle& list = as_list(input);
  const bool is_own = list.has_one_holder();
  if (is_own && Heap::has_room(list, capacity)) {
    input = nullptr;
    return heap.hold(&list);
  }
  auto copy = heap.bundle(Value::Kind::kList, capacity);
  copy->size = list.size;
  std::ranges::copy(list.items(), copy->items().begin());
  if (is_own) list.size = 0;
  for (Value* item : list.items()) retain(item);
  return copy;
}

Held<> insert(std::span<Value*> inputs, Heap& heap) {
  const size_t size = as_list(inputs[0]).size;
  const size_t position = inputs.size() > 2 ? resolve(as_integer(inputs[2]), size, true) : size;
  auto list = changeable(inputs[0], size + 1, heap);
  ++list->size;
  const auto later = list->items().subspan(position);
  std::shift_right(later.begin(), later.end(), 1);
  later[0] = std::exchange(inputs[1], nullptr);
  return list;
}

Held<> erase(std::span<Value*> inputs, Heap& heap) {
  const size_t size = as_list(inputs[0]).size;
  const size_t position = resolve(inputs.size() > 1 ? as_integer(inputs[1]) : -1, size);
  auto list = changeable(inputs[0], size, heap);
  const auto later = list->items().subspan(position);
  heap.release(later[0]);
  std::shift_left(later.begin(), later.end(), 1);
  --list->size;
  return list;
}

Held<> concatenate(std::span<Value*> inputs, size_t axis, bool is_new_axis, Heap& heap) {
  const auto items = as_list(inputs[0]).items();
  if (items.empty()) {
    if (inputs.size() < 2) throw Failure{Failure::Kind::kEmptyList};
    return heap.take(inputs[1]);
  }
  std::array<int64_t, kMaxAxes> shape;
  auto result =
      heap.tensor(as_tensor(items[0]).dtype, joined_shape(items, axis, is_new_axis, shape));
  if (result->bytes == 0) return result;
  const int64_t rows = bytes_of(kBool, result->shape().first(axis));
  const int64_t stride = result->bytes / rows;
  char* column = result->data;
  for (Value* value : items) {
    const Tensor& item = as_tensor(value);
    const int64_t width = bytes_of(item.dtype, item.shape().subspan(axis));
    for (int64_t row = 0; row < rows && width > 0; ++row) {
      heap.device.copy(column + row * stride, item.data + row * width, width);
    }
    column += width;
  }
  return result;
}

}  // namespace

bool is_well_formed(Operation operation, size_t inputs, size_t outputs) {
  if (operation == Operation::kUnpack) return inputs == 1;
  if (outputs != 1) return false;
  switch (operation) {
    case Operation::kTuple:
    case Operation::kList:
      return true;
    case Operation::kNone:
      return inputs == 0;
    case Operation::kGet:
      return inputs == 2;
    case Operation::kInsert:
      return inputs == 2 || inputs == 3;
    case Operation::kErase:
    case Operation::kStack:
    case Operation::kConcatenate:
      return inputs == 1 || inputs == 2;
    default:
      return inputs == 1;
  }
}

std::span<const int64_t> joined_shape(std::span<Value*> items, size_t axis, bool is_new_axis,
                                      std::array<int64_t, kMaxAxes>& shape) {
  const Tensor& first = as_tensor(items[0]);
  const size_t rank = first.rank + is_new_axis;
  expect(axis < rank && rank <= kMaxAxes);
  int64_t length = 0;
  for (size_t i = 0; i < items.size(); ++i) {
    const Tensor& item = as_tensor(items[i]);
    expect(item.dtype == first.dtype && item.rank == first.rank);
    for (size_t a = 0; a < first.rank; ++a) {
      if (item.shape()[a] == first.shape()[a] || (a == axis && !is_new_axis)) continue;
      throw Failure{Failure::Kind::kUnequalItems,
                    {static_cast<int64_t>(i), static_cast<int64_t>(a)}};
    }
    length = checked_add(length, is_new_axis ? 1 : item.shape()[axis]);
  }
  std::ranges::copy(first.shape().first(axis), shape.begin());
  shape[axis] = length;
  std::ranges::copy(first.shape().subspan(axis + !is_new_axis), shape.begin() + axis + 1);
  return {shape.data(), rank};
}

size_t resolve(int64_t position, size_t count, bool may_be_end) {
  const auto length = static_cast<int64_t>(count);
  if (position < -length || position >= length + may_be_end) {
    throw Failure{Failure::Kind::kOutOfRange, {position, length}};
  }
  return position < 0 ? position + length : position;
}

Held<Bundle> join(Value::Kind kind, Bundle* first, std::span<Value*> rest, Heap& heap) {
  const auto earlier = first ? first->items() : std::span<Value*>();
  auto result = heap.bundle(kind, earlier.size() + rest.size());
  result->size = earlier.size() + rest.size();
  auto place = result->items().begin();
  for (Value* item : earlier) *place++ = retain(item);
  for (Value*& item : rest) *place++ = std::exchange(item, nullptr);
  return result;
}

Held<> evaluate(Operation operation, size_t axis, std::span<Value*> inputs, Heap& heap) {
  switch (operation) {
    case Operation::kTuple:
      return join(Value::Kind::kTuple, nullptr, inputs, heap);
    case Operation::kList:
      return join(Value::Kind::kList, nullptr, inputs, heap);
    case Operation::kLength:
      return scalar(kInt64, as_list(inputs[0]).size, heap);
    case Operation::kGet: {
      const auto items = as_list(inputs[0]).items();
      return heap.hold(retain(items[resolve(as_integer(inputs[1]), items.size())]));
    }
    case Operation::kInsert:
      return insert(inputs, heap);
    case Operation::kErase:
      return erase(inputs, heap);
    case Operation::kStack:
    case Operation::kConcatenate:
      return concatenate(inputs, axis, operation == Operation::kStack, heap);
    case Operation::kIsPresent:
      return scalar(kBool, inputs[0] != nullptr, heap);
    case Operation::kContent:
      if (!inputs[0]) throw Failure{Failure::Kind::kNone};
      return heap.take(inputs[0]);
    case Operation::kMeasure:
      expect(axis < as_tensor(inputs[0]).rank);
      return scalar(kInt64, as_tensor(inputs[0]).shape()[axis], heap);
    case Operation::kOwn:
      if (as_tensor(inputs[0]).is_exclusive()) return heap.take(inputs[0]);
      return heap.copy(as_tensor(inputs[0]));
    case Operation::kFlatten: {
      Tensor& tensor = as_tensor(inputs[0]);
      int64_t length = 1;
      for (const int64_t size : tensor.shape()) length *= size;
      return heap.view(tensor.dtype, {&length, 1}, tensor.data, tensor);
    }
    default:
      return heap.hold<Value>(nullptr);
  }
}

}  // namespace plait::flow
