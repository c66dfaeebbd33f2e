#include "flow/heap.h"

#include <algorithm>
#include <new>
#include <utility>

#include "accelerator/resident.h"
#include "memory/host_pool.h"

namespace plait::flow {
namespace {

constexpr int64_t kLargestInline = 4096 - kAlignment;
constexpr int kMaxKept = host_pool::kReusesCells ? 64 : 0;

}  // namespace

Tensor::Tensor(DType type, std::span<const int64_t> lengths, Storage where)
    : Value(Kind::kTensor),
      storage(where),
      rank(static_cast<uint8_t>(lengths.size())),
      dtype(type) {
  auto* length = reinterpret_cast<int64_t*>(this + 1);
  for (const int64_t given : lengths) *length++ = given;
}

Held<Tensor> Heap::header(DType dtype, std::span<const int64_t> shape, Tensor::Storage storage,
                          size_t cell_bytes) {
  const uint8_t cell_class = class_of(cell_bytes);
  auto* tensor = new (take_cell(cell_class)) Tensor(dtype, shape, storage);
  tensor->cell_class = cell_class;
  tensor->is_counted = budget;
  return hold(tensor);
}

Held<Tensor> Heap::tensor(DType dtype, std::span<const int64_t> shape, int64_t bytes) {
  if (bytes > kLargestInline) {
    return adopt(dtype, shape, take_block(device.allocate, bytes, budget));
  }
  auto result =
      header(dtype, shape, Tensor::Storage::kInline, Tensor::tail_offset(shape.size()) + bytes);
  result->data = result->tail();
  result->bytes = bytes;
  return result;
}

Held<Tensor> Heap::adopt(DType dtype, std::span<const int64_t> shape, Block block) {
  const int64_t bytes = bytes_of(dtype, shape);
  expect(static_cast<size_t>(bytes) <= block.bytes());
  const size_t cell_bytes = Tensor::tail_offset(shape.size()) + sizeof(Block);
  auto result = header(dtype, shape, Tensor::Storage::kBlock, cell_bytes);
  result->data = (new (result->tail()) Block(std::move(block)))->data();
  result->bytes = bytes;
  return result;
}

Held<Tensor> Heap::borrow(DType dtype, std::span<const int64_t> shape, void* data) {
  auto result =
      header(dtype, shape, Tensor::Storage::kBorrowed, Tensor::header_bytes(shape.size()));
  result->data = static_cast<char*>(data);
  result->bytes = bytes_of(dtype, shape);
  return result;
}

Held<Tensor> Heap::view(DType dtype, std::span<const int64_t> shape, void* data, Tensor& source) {
  auto result = borrow(dtype, shape, data);
  if (source.storage != Tensor::Storage::kBorrowed || source.resident.load()) {
    result->storage = Tensor::Storage::kView;
    retain(result->base = &source.owner());
  }
  return result;
}

Held<Tensor> Heap::copy(const Tensor& source) {
  auto result = tensor(source.dtype, source.shape());
  device.copy(result->data, source.data, result->bytes);
  return result;
}

Held<Bundle> Heap::bundle(Value::Kind kind, size_t capacity) {
  const uint8_t cell_class = class_of(sizeof(Bundle) + capacity * sizeof(Value*));
  auto* result = new (take_cell(cell_class)) Bundle(kind);
  result->cell_class = cell_class;
  result->is_counted = budget;
  return hold(result);
}

void Heap::destroy(Tensor& tensor) noexcept {
  delete tensor.resident.load(std::memory_order_relaxed);
  if (tensor.storage == Tensor::Storage::kBlock) tensor.block().~Block();
  release(tensor.base);
  give_cell(&tensor, tensor.cell_class, tensor.is_counted);
}

// Iterative, since a chain of partials may be as long as a loop made it.
void Heap::destroy(Value* value) noexcept {
  if (Tensor* tensor = if_tensor(value)) return destroy(*tensor);
  for (auto* dying = static_cast<Bundle*>(value); dying;) {
    Bundle* current = std::exchange(dying, dying->next_dying);
    for (Value* item : current->items()) {
      if (!is_last_holder(item)) continue;
      if (Tensor* tensor = if_tensor(item)) {
        destroy(*tensor);
      } else {
        static_cast<Bundle*>(item)->next_dying = std::exchange(dying, static_cast<Bundle*>(item));
      }
    }
    give_cell(current, current->cell_class, current->is_counted);
  }
}

void* Heap::take_cell(uint8_t cell_class) {
  const int64_t bytes = int64_t{1} << cell_class;
  if (budget) [[unlikely]]
    budget->charge(bytes);
  if (cell_class <= kLargestKept && shelves_[cell_class].top) {
    Shelf& shelf = shelves_[cell_class];
    --shelf.cells;
    return std::exchange(shelf.top, shelf.top->next);
  }
  void* cell = host_pool::allocate_cell(bytes);
  if (!cell) throw Failure{Failure::Kind::kOutOfMemory, {bytes, 0}};
  return cell;
}

void Heap::give_cell(void* cell, uint8_t cell_class, bool is_counted) noexcept {
  if (budget && is_counted) [[unlikely]]
    budget->credit(int64_t{1} << cell_class);
  if (cell_class > kLargestKept || shelves_[cell_class].cells == kMaxKept) {
    return host_pool::free_cell(cell, size_t{1} << cell_class);
  }
  Shelf& shelf = shelves_[cell_class];
  ++shelf.cells;
  shelf.top = new (cell) FreeCell{shelf.top};
}

void Heap::flush() noexcept {
  for (size_t cell_class = class_of(1); cell_class < shelves_.size(); ++cell_class) {
    for (Shelf& shelf = shelves_[cell_class]; shelf.top; --shelf.cells) {
      host_pool::free_cell(std::exchange(shelf.top, shelf.top->next), size_t{1} << cell_class);
    }
  }
}

}  // namespace plait::flow
