#include "super/heap.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "memory/host_pool.h"

namespace plait::super {
namespace {

// Filling a larger block takes so long that the process's pool, with its lock, is fast enough.
constexpr size_t kLargestShelved = 32 << 10;
// The pool keeps smaller blocks without being told of any demand.
constexpr size_t kSmallestDemand = 1 << 20;

template <typename Visit>
void for_each_reference(const Object& object, Visit visit) {
  if (object.references == 0) return;
  for (int64_t offset = 0; offset < object.bytes; offset += object.stride) {
    auto* const* item = reinterpret_cast<Object* const*>(object.data + offset);
    for (int64_t i = 0; i < object.references; ++i) visit(*item[i]);
  }
}

}  // namespace

Object* Heap::allocate(int64_t bytes, int64_t stride, int64_t references) {
  Object* object = with_room(bytes);
  object->count = 1;
  object->bytes = bytes;
  object->stride = stride;
  object->references = references;
  return object;
}

// Iterative, since a chain of partials may be as long as a loop made it.
void Heap::free(Object* object) noexcept {
  object->next = nullptr;
  for (Object* dying = object; dying;) {
    Object* current = std::exchange(dying, dying->next);
    for_each_reference(*current, [&](Object& part) {
      if (--part.count == 0) part.next = std::exchange(dying, &part);
    });
    recycle(current);
  }
}

Object* Heap::resize(Object* object, int64_t bytes) {
  const int64_t room = static_cast<int64_t>(object->block.bytes());
  const bool is_sole = object->count == 1;
  if (is_sole && bytes <= room) {
    object->bytes = bytes;
    return object;
  }
  // Doubling makes a run of appends take linear time.
  const int64_t capacity = is_sole ? std::max(bytes, 2 * room) : bytes;
  Object* copy = allocate(capacity, object->stride, object->references);
  copy->bytes = bytes;
  std::memcpy(copy->data, object->data, std::min(bytes, object->bytes));
  if (is_sole) {
    recycle(object);
  } else {
    for_each_reference(*object, [](Object& part) { ++part.count; });
    --object->count;
  }
  return copy;
}

Block Heap::take(Object* object) noexcept {
  held_bytes_ -= object->block.bytes();
  Block block = std::move(object->block);
  recycle(object);
  return block;
}

Object* Heap::adopt(Block& block) {
  // It will be shelved in its turn, so a loop that only adopts would fill the shelf without end.
  if (Object*& first = shelf(block.bytes())) strip(std::exchange(first, first->next));
  Object* object = new_header();
  const auto bytes = static_cast<int64_t>(block.bytes());
  *object = {.count = 1, .data = block.data(), .bytes = bytes, .block = std::move(block)};
  held_bytes_ += bytes;
  return object;
}

Block Heap::new_block(int64_t bytes) {
  if (budget_) make_room(bytes);
  return take_block(host_pool::allocate, bytes, budget_);
}

void Heap::count_overhead(int64_t bytes) {
  if (!budget_) return;
  make_room(bytes);
  budget_->charge(bytes);
  overhead_ += bytes;
}

// What is only kept for reuse must not fail a call.
void Heap::make_room(int64_t bytes) noexcept {
  if (budget_->has_room(bytes)) return;
  for (Object*& first : shelves_) {
    while (first) strip(std::exchange(first, first->next));
  }
}

Object* Heap::new_header() {
  if (spare_headers_) return std::exchange(spare_headers_, spare_headers_->next);
  count_overhead(sizeof(Object));
  return &objects_.emplace_back();
}

Object* Heap::with_room(size_t bytes) {
  Object*& first = shelf(bytes);
  if (first && first->block.bytes() == bytes) return std::exchange(first, first->next);
  Object* object = new_header();
  object->block = new_block(bytes);
  object->data = object->block.data();
  held_bytes_ += bytes;
  if (bytes >= kSmallestDemand) host_pool::record_trip(held_bytes_);
  return object;
}

void Heap::strip(Object* dead) noexcept {
  held_bytes_ -= dead->block.bytes();
  dead->block = {};
  dead->next = std::exchange(spare_headers_, dead);
}

void Heap::recycle(Object* object) noexcept {
  const size_t bytes = object->block.bytes();
  if (!object->block || bytes > kLargestShelved) return strip(object);
  Object*& first = shelf(bytes);
  while (first && first->block.bytes() != bytes) strip(std::exchange(first, first->next));
  object->next = std::exchange(first, object);
}

}  // namespace plait::super
