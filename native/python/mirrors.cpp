#include "python/mirrors.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>

#include <cstdlib>
#include <map>
#include <stdexcept>
#include <utility>

#include "python/arrays.h"
#include "python/dlpack.h"
#include "python/values.h"
#include "python/without_gil.h"

namespace plait {
namespace {

using Turn = Accelerator::Turn;

constexpr int64_t kLargestNumber = 16;  // Python reads these as it builds a result

// A result that stays on the device.
flow::Tensor* if_staying(flow::Value* value) {
  flow::Tensor* tensor = flow::if_tensor(value);
  return tensor && tensor->bytes > kLargestNumber ? tensor : nullptr;
}

// No Python may run during a turn: it could pass the GIL to a thread that then waits for one.
template <typename Action>
auto during_turn(Accelerator& device, Action action) {
  const Turn turn(device);
  return action();
}

struct Mirror {
  int64_t bytes;
  std::shared_ptr<DeviceMemory> memory;
};

// By the address of each one's last byte, or of its start if it is empty. Never destroyed, as the
// driver may be gone by then.
auto& mirrors = *new std::map<const char*, Mirror>;

const char* key_of(const void* data, int64_t bytes) {
  return static_cast<const char*>(data) + std::max<int64_t>(bytes - 1, 0);
}

// With no memory if `data` is in no mirror.
Loan find(const char* data) {
  const auto found = mirrors.lower_bound(data);
  if (found == mirrors.end()) return {};
  const auto& [bytes, memory] = found->second;
  const int64_t offset = std::max<int64_t>(bytes - 1, 0) - (found->first - data);
  return offset < 0 ? Loan{} : Loan{memory, offset};
}

nb::object new_mirror(std::shared_ptr<DeviceMemory> memory, DType dtype,
                      std::span<const int64_t> shape) {
  const int64_t bytes = bytes_of(dtype, shape);
  const auto release = [](void* data, size_t size, size_t) noexcept {
    mirrors.erase(key_of(data, static_cast<int64_t>(size)));
    std::free(data);
  };
  Block block(std::malloc(std::max<int64_t>(bytes, 1)), bytes, bytes, release);
  if (!block) throw Failure{Failure::Kind::kOutOfMemory, {bytes, 0}};
  mirrors.emplace(key_of(block.data(), bytes), Mirror{bytes, std::move(memory)});
  return adopt(std::move(block), dtype, shape);
}

PyArrayObject* as_plain_array(nb::handle object) {
  PyArrayObject* array = as_array(object);
  if (!array || !PyArray_IS_C_CONTIGUOUS(array)) throw nb::type_error("expected a C-ordered array");
  return array;
}

bool holds(Accelerator& device, nb::handle object) {
  const Loan loan = as_array(object) ? find(PyArray_BYTES(as_array(object))) : Loan{};
  return loan.memory && loan.memory->owner.get() == &device;
}

// Between a mirror's device memory and an array of as many bytes.
void transfer(Accelerator& device, nb::handle mirror, nb::handle other, bool to_device) {
  PyArrayObject* array = as_plain_array(other);
  const int64_t bytes = PyArray_NBYTES(array);
  if (bytes != PyArray_NBYTES(as_plain_array(mirror))) throw std::invalid_argument("sizes differ");
  if (bytes == 0) return;
  const Loan loan = loan_of(mirror);
  Gil().without([&] {
    Extent& extent = loan.memory->extent;
    if (!to_device) return device.download(PyArray_BYTES(array), extent, loan.offset, bytes);
    const Turn turn(device);
    device.upload(Lane::kCompute, extent, loan.offset, PyArray_BYTES(array), bytes);
  });
}

}  // namespace

std::vector<flow::Held<flow::Tensor>> lend_mirrors(std::span<flow::Value*> inputs,
                                                   flow::Offload& offload, flow::Heap& heap) {
  std::vector<flow::Held<flow::Tensor>> lent;
  std::optional<Turn> turn;  // one for all, which is far quicker than one for each
  for (flow::Value* input : inputs) {
    flow::Tensor* tensor = flow::if_tensor(input);
    Loan loan = tensor && tensor->bytes > 0 ? find(tensor->data) : Loan{};
    if (!loan.memory || loan.memory->owner.get() != &offload.account.device) continue;
    if (!turn) turn.emplace(offload.account.device);
    offload.admit(*tensor, std::move(loan));
    flow::retain(tensor);
    lent.push_back(heap.hold(tensor));
  }
  return lent;
}

nb::list to_mirrors(std::span<flow::Value*> values, flow::Offload& offload, flow::Heap& heap) {
  int64_t bytes = 0;  // those that were swapped out must all return
  for (flow::Value* value : values) {
    if (const flow::Tensor* tensor = if_staying(value)) bytes += capacity_for(tensor->bytes);
  }
  if (const int64_t limit = offload.account.limit; bytes > limit) {
    throw Failure{Failure::Kind::kOverLimit, {bytes, limit}};
  }
  nb::list objects;
  for (flow::Value*& cell : values) {
    flow::Held<> value = heap.take(cell);
    flow::Tensor* tensor = if_staying(value.get());
    if (!tensor) {
      objects.append(to_python(std::move(value), heap));
      continue;
    }
    auto memory = during_turn(offload.account.device, [&] {
      return offload.resident_of(*tensor).hand_over(tensor->is_sole(), offload.account);
    });
    objects.append(new_mirror(std::move(memory), tensor->dtype, tensor->shape()));
  }
  return objects;
}

nb::object allocate_mirror(Accelerator& device, int64_t bytes) {
  auto memory = during_turn(device, [&] {
    return std::make_shared<DeviceMemory>(device, capacity_for(bytes), INT64_MAX);
  });
  return new_mirror(std::move(memory), {'u', 1}, {&bytes, 1});
}

Loan loan_of(nb::handle mirror) {
  Loan loan = as_array(mirror) ? find(PyArray_BYTES(as_array(mirror))) : Loan{};
  if (!loan.memory) throw std::invalid_argument("the array is no mirror");
  return loan;
}

void synchronize(Accelerator& device) {
  Gil().without(
      [&] { device.wait(during_turn(device, [&] { return device.mark(Lane::kCompute); })); });
}

void add_accelerator_type(nb::module_& module) {
  nb::class_<Accelerator>(module, "Accelerator")
      .def(nb::new_([](std::shared_ptr<Driver> driver) {
        return std::make_shared<Accelerator>(std::move(driver));
      }))
      .def("allocate", allocate_mirror)
      .def("upload", [](Accelerator& device, nb::handle mirror,
                        nb::handle source) { transfer(device, mirror, source, true); })
      .def("download", [](Accelerator& device, nb::handle mirror,
                          nb::handle target) { transfer(device, mirror, target, false); })
      .def("synchronize", synchronize)
      .def("release_memory", &Accelerator::release_memory)
      .def_prop_ro("stream", [](Accelerator& device) { return device.driver->transfer_stream(); })
      .def("export_mirror", export_mirror, nb::arg(), nb::arg(), nb::arg().none())
      .def("import_capsule", import_capsule)
      .def("holds", holds, nb::arg().none());
}

}  // namespace plait
