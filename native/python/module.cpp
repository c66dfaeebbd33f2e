// The extension module plait.runtime._core. _core.pyi documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <stdexcept>
#include <vector>

#include "devices/devices.h"
#include "memory/host_pool.h"
#include "python/arrays.h"
#include "python/containers.h"
#include "python/cuda.h"
#include "python/dispatch.h"
#include "python/eager.h"
#include "python/errors.h"
#include "python/executables.h"
#include "python/mirrors.h"
#include "python/recording.h"
#include "python/relay.h"
#include "python/repetition.h"
#include "python/without_gil.h"
#include "super/spill.h"

namespace plait {
namespace {

int checked_thread_count(int count) {
  if (count < 1 || count > kMaxThreads) throw std::invalid_argument("thread count out of range");
  return count;
}

void make_setup(Setup* place, std::vector<uintptr_t> entries, nb::object owner, int threads,
                int64_t max_depth, std::optional<double> timeout, int64_t memory_limit,
                bool deferred, std::shared_ptr<Accelerator> accelerator) {
  Limits limits{checked_thread_count(threads), max_depth, std::nullopt, memory_limit};
  if (timeout) limits.time.emplace(*timeout);
  const Device& device = deferred ? deferred_device : cpu_device;
  new (place) Setup{std::move(entries), std::move(owner), limits, device, accelerator};
  if (accelerator) std::swap(place->limits.memory, place->device_memory_limit);
}

void add_stop_token_type(nb::module_& module) {
  nb::class_<Supervisor>(module, "StopToken")
      .def(nb::init<>())
      .def_prop_rw(
          "is_set", [](const Supervisor& self) { return self.wants_to_stop(); },
          [](Supervisor& self, bool is_set) {
            self.is_abandoned.store(is_set, std::memory_order_relaxed);
          })
      .def("call", [](Supervisor& self, nb::handle function, nb::args arguments) {
        PyObject* result = self.call(function.ptr(), arguments.ptr());
        if (!result) throw nb::python_error();
        return nb::steal(result);
      });
}

nb::tuple counters() {
  const auto [launches, messages, host_calls] = activity();
  const host_pool::Usage usage = host_pool::usage();
  return nb::make_tuple(launches, messages, host_calls, usage.live_bytes, usage.peak_bytes);
}

}  // namespace
}  // namespace plait

NB_MODULE(_core, module) {
  using namespace plait;
  using namespace nb::literals;

  // A daemon thread that is in a call at exit rightly keeps its executable alive.
  nb::set_leak_warnings(false);
  initialise_arrays();
  initialise_signals();
  register_errors();

  add_accelerator_type(module);
  nb::class_<Setup>(module, "Setup")
      .def("__init__", make_setup, "entries"_a, "owner"_a.none(), "threads"_a, "max_depth"_a,
           "timeout"_a.none(), "memory_limit"_a, "deferred"_a, "accelerator"_a.none());
  nb::class_<BoundSegment>(module, "Segment")
      .def(nb::init<nb::handle, const Setup&>())
      .def("run", &BoundSegment::run)
      .def("time_launches", &BoundSegment::time_launches);
  nb::class_<BoundProgram>(module, "Program")
      .def(nb::init<nb::handle, const Setup&, nb::tuple>())
      .def("run", &BoundProgram::run);
  nb::class_<Entry>(module, "Entry")
      .def(nb::init<nb::handle, nb::handle>(), "convention"_a, "runner"_a.none())
      .def("matches", &Entry::matches);
  module.attr("Dispatch") = make_dispatch_type();
  add_container_functions(module);
  add_eager_types(module);
  add_cuda_types(module);
  nb::class_<Repetition>(module, "Repetition")
      .def(nb::init<int64_t, nb::tuple, const std::vector<std::pair<size_t, size_t>>&,
                    std::vector<size_t>, bool>())
      .def("put", &Repetition::put)
      .def("close", &Repetition::close)
      .def("abandon", &Repetition::abandon)
      .def("run", &Repetition::run)
      .def_prop_ro("steps", &Repetition::steps)
      .def("staged", &Repetition::staged)
      .def("take_outputs", &Repetition::take_outputs)
      .def("clear", &Repetition::clear);
  nb::class_<Relay>(module, "Relay")
      .def(nb::init<std::optional<double>>(), "timeout"_a.none())
      .def("call", &Relay::call)
      .def_static("excuse", &Relay::excuse)
      .def_prop_ro("steps", &Relay::steps);
  add_stop_token_type(module);
  module.def("poll_call", PythonHost::poll_call);
  module.def("take_spilled", [](int64_t number) {
    const std::string bytes = take_spilled(number);
    return nb::bytes(bytes.data(), bytes.size());
  });
  nb::class_<Recording>(module, "Recording")
      .def(nb::init<>())
      .def("close", &Recording::close)
      .def("plans", &Recording::plans);

  module.attr("MAX_THREADS") = kMaxThreads;
  module.def("set_threads", [](int count) { set_thread_count(checked_thread_count(count)); });
  module.def("set_default_threads", [](int count) {
    if (thread_count() == 0) set_thread_count(checked_thread_count(count));
  });
  module.def("thread_count", thread_count);
  module.def("set_worker_cores", set_worker_cores);
  module.def("prefer_openmp", prefer_openmp);
  module.def("counters", counters);
  module.def("cached_bytes", [] { return host_pool::usage().cached_bytes; });
  module.def("release_memory", [] { host_pool::release_cache(); });
  module.def("aligned_empty", [](const std::vector<npy_intp>& shape, nb::handle dtype) {
    return aligned_empty(shape, parse_dtype(dtype));
  });
}
