#include "flow/offload.h"

#include <algorithm>
#include <array>
#include <utility>

namespace plait::flow {
namespace {

using Turn = Accelerator::Turn;

// Beyond this many copies an item, a list is quicker to join on the host.
constexpr int64_t kMaxRowsJoined = 16;

Resident* resident_if_any(Value* value) {
  const Tensor* tensor = if_tensor(value);
  return tensor ? tensor->owner().resident.load(std::memory_order_acquire) : nullptr;
}

// Calls `visit` with each tensor of a value. Partials are for other actors to open.
template <typename Visit>
void each_tensor(Value* value, const Visit& visit) {
  if (Tensor* tensor = if_tensor(value)) return visit(*tensor);
  if (!value || value->kind == Value::Kind::kPartial) return;
  for (Value* item : static_cast<Bundle*>(value)->items()) each_tensor(item, visit);
}

}  // namespace

Offload::~Offload() {
  if (record_) account.device.tidy([&] { account.device.give_record(record_); });
}

void Offload::admit(Tensor& input, Loan loan) {
  const Turn turn(account.device);
  input.resident = new Resident(account.device, Resident::Origin::kLent, input.bytes, input.data,
                                std::move(loan));
}

// A view keeps track of borrowed memory only if that has a resident by then.
void Offload::admit(std::span<Value*> inputs) {
  const Turn turn(account.device);
  for (Value* input : inputs) {
    each_tensor(input, [&](Tensor& tensor) {
      if (tensor.storage == Tensor::Storage::kBorrowed) resident_of(tensor);
    });
  }
}

Resident& Offload::resident_of(Tensor& tensor) {
  Tensor& owner = tensor.owner();
  if (!owner.resident.load(std::memory_order_relaxed)) {
    expect(tensor.data == owner.data);
    auto* resident = new Resident(account.device, Resident::Origin::kHost, owner.bytes, owner.data);
    owner.resident.store(resident, std::memory_order_release);
  }
  return *owner.resident.load(std::memory_order_relaxed);
}

Held<Tensor> Offload::new_tensor(DType dtype, std::span<const int64_t> shape, int64_t bytes,
                                 Heap& heap) {
  auto tensor = heap.borrow(dtype, shape, nullptr);
  tensor->storage = Tensor::Storage::kElsewhere;
  tensor->bytes = bytes;
  tensor->resident = new Resident(account.device, Resident::Origin::kDevice, bytes, nullptr);
  return tensor;
}

void Offload::note_write(Tensor& tensor) {
  Tensor* owner = &tensor.owner();
  if (owner->storage != Tensor::Storage::kBorrowed) return;
  if (std::ranges::find(written_, owner) == written_.end()) retain(written_.emplace_back(owner));
}

ErrorRecord* Offload::record(bool may_fail) {
  if (!record_) record_ = account.device.take_record();
  may_have_failed_ |= may_fail;
  return record_;
}

// With the turn, so that no kernel is queued that could write the record while it is read.
void Offload::check_failures() {
  Accelerator& device = account.device;
  const Turn turn(device);
  if (std::exchange(may_have_failed_, false)) device.wait(device.mark(Lane::kCompute));
  if (!record_ || record_->status == 0) return;
  const auto [status, site, numbers] = *record_;
  throw Failure{Failure::Kind::kKernel, {numbers[0], numbers[1]}, site, status};
}

void Offload::finish(Outcome& outcome, Heap& heap) noexcept {
  const auto attempt = [&](auto action) {
    try {
      action();
    } catch (const Failure& failure) {
      outcome.fail(failure);
    } catch (...) {
      outcome.fail(std::current_exception(), kNoSite);
    }
  };
  for (Tensor* argument : written_) {
    attempt([&] { argument->resident.load()->write_back(account); });
    heap.release(argument);
  }
  written_.clear();
  attempt([&] { check_failures(); });
}

void Offload::to_device(std::span<Value*> values) {
  if (account.is_limited()) return;  // the segment's swaps choose when each has room
  const Turn turn(account.device);
  for (Value* value : values) resident_of(as_tensor(value)).fetch(Lane::kCompute, account);
}

void Offload::to_host(std::span<Value*> values, bool writes_first, Heap& heap) {
  bool is_any_resident = false;
  bool waits = false;
  for (Value* value : values) {
    each_tensor(value, [&](Tensor& tensor) {
      Resident* resident = resident_if_any(&tensor);
      if (!resident) return;
      const Turn turn(account.device);
      is_any_resident = true;
      waits |= resident->save(Lane::kCompute);  // all start before any is waited for
    });
  }
  if (!is_any_resident) return;
  for (Value*& value : values) see_on_host(value, heap);
  if (waits) check_failures();
  if (Resident* written = writes_first ? resident_if_any(values[0]) : nullptr) {
    const Turn turn(account.device);
    written->written_on_host();
    note_write(as_tensor(values[0]));
  }
}

void Offload::see_on_host(Value*& value, Heap& heap) {
  Tensor* tensor = if_tensor(value);
  if (!tensor) return each_tensor(value, [](const Tensor& item) { host_data(item); });
  if (char* data = host_data(*tensor); data != tensor->data) {
    value = heap.view(tensor->dtype, tensor->shape(), data, *tensor).release();
    heap.release(tensor);
  }
}

Held<> Offload::evaluate(Operation operation, size_t axis, std::span<Value*> inputs, Heap& heap) {
  if (operation == Operation::kOwn) return own(inputs[0], heap);
  const auto items = as_bundle(inputs[0], Value::Kind::kList).items();
  if (auto result = join(items, axis, operation == Operation::kStack, heap)) return result;
  auto seen = flow::join(Value::Kind::kList, &as_bundle(inputs[0], Value::Kind::kList), {}, heap);
  to_host(seen->items(), false, heap);
  heap.release(std::exchange(inputs[0], seen.release()));
  return flow::evaluate(operation, axis, inputs, heap);
}

Held<> Offload::own(Value*& input, Heap& heap) {
  Tensor& source = as_tensor(input);
  if (source.is_sole()) return heap.take(input);
  if (Resident* resident = resident_if_any(input); resident && !account.is_limited()) {
    const Turn turn(account.device);
    if (resident->has_memory()) {
      auto copy = new_tensor(source.dtype, source.shape(), source.bytes, heap);
      char* target = resident_of(*copy).address(account);
      account.device.copy(target, resident->address(account), source.bytes);
      return copy;
    }
  }
  to_host({&input, 1}, false, heap);
  return heap.copy(as_tensor(input));
}

// Null if that is for the host to do.
Held<> Offload::join(std::span<Value*> items, size_t axis, bool is_new_axis, Heap& heap) {
  const Turn turn(account.device);
  const auto is_there = [](Value* item) {
    const Resident* resident = resident_if_any(item);
    return resident && resident->has_memory();
  };
  const bool is_for_host = account.is_limited() || std::ranges::none_of(items, is_there);
  if (is_for_host) return heap.hold<Value>(nullptr);
  std::array<int64_t, kMaxAxes> lengths;
  const auto shape = joined_shape(items, axis, is_new_axis, lengths);
  const DType dtype = as_tensor(items[0]).dtype;
  const int64_t rows = bytes_of(kBool, shape.first(axis));
  if (rows == 0 || rows > kMaxRowsJoined) return heap.hold<Value>(nullptr);
  auto result = new_tensor(dtype, shape, bytes_of(dtype, shape), heap);
  char* column = resident_of(*result).address(account);
  for (Value* item : items) {
    const char* source = resident_of(as_tensor(item)).address(account);
    const int64_t width = as_tensor(item).bytes / rows;
    for (int64_t row = 0; row < rows; ++row) {
      account.device.copy(column + row * (result->bytes / rows), source + row * width, width);
    }
    column += width;
  }
  return result;
}

}  // namespace plait::flow
