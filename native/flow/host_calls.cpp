// The calls into Python that a super-kernel makes. kernels/regions/python_calls.py has their table.
#include <algorithm>
#include <cstring>

#include "flow/call.h"
#include "super/heap.h"

namespace plait::flow {
namespace {

// One argument or result in the table.
struct Row {
  DType dtype;
  int64_t& address;
  std::span<int64_t> shape;
};

Row next_row(int64_t*& cells) {
  const DType dtype{static_cast<char>(cells[0] >> 8), static_cast<uint8_t>(cells[0])};
  const Row row{dtype, cells[2], {cells + 3, static_cast<size_t>(cells[1])}};
  cells += 3 + row.shape.size();
  return row;
}

}  // namespace

void Call::call_host_from_kernel(Index function, const HostTable& table, super::Heap& objects) {
  Seat& seat = first_seat();
  offer_all(seat);
  int64_t* cells = table.cells;
  const auto arguments = seat.heap.bundle(Value::Kind::kTuple, table.arguments);
  for (int64_t n = 0; n < table.arguments; ++n) {
    const Row row = next_row(cells);
    auto tensor = seat.heap.borrow(row.dtype, row.shape, reinterpret_cast<void*>(row.address));
    ++arguments->size;
    arguments->items().back() = tensor.release();
  }
  ++run.tally(0).host_calls;
  const Held<> tuple = host_->call(function, arguments->items(), seat.heap, run);
  if (seat.heap.budget) seat.heap.budget->forget_given();
  const auto results = as_bundle(tuple.get(), Value::Kind::kTuple).items();
  if (std::ssize(results) != table.results) {
    throw Failure{Failure::Kind::kWrongCount, {std::ssize(results), table.results}};
  }
  for (int64_t n = 0; n < table.results; ++n) {
    const Row row = next_row(cells);
    Tensor* tensor = if_tensor(results[n]);
    const auto agrees = [](int64_t length, int64_t size) { return size < 0 || length == size; };
    if (!tensor || tensor->dtype != row.dtype ||
        !std::ranges::equal(tensor->shape(), row.shape, agrees)) {
      throw Failure{Failure::Kind::kWrongResult, {n, 0}};
    }
    std::ranges::copy(tensor->shape(), row.shape.begin());
    const bool is_spare = tensor->has_one_holder() && tensor->storage == Tensor::Storage::kBlock;
    super::Object* object =
        is_spare ? objects.adopt(tensor->block()) : objects.allocate(tensor->bytes, 0, 0);
    if (!is_spare && tensor->bytes > 0) std::memcpy(object->data, tensor->data, tensor->bytes);
    row.address = reinterpret_cast<int64_t>(object);
  }
}

}  // namespace plait::flow
