#include "python/without_gil.h"

#include <pthread.h>

namespace plait {
namespace {

namespace nb = nanobind;

unsigned long main_thread = 0;

}  // namespace

constinit thread_local Supervisor* Supervisor::current = nullptr;

void initialise_signals() {
  const nb::object thread = nb::module_::import_("threading").attr("main_thread")();
  main_thread = nb::cast<unsigned long>(thread.attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
}

PyObject* call_python(PyObject* function, PyObject* arguments) {
  return parking_at_exit([&] { return PyObject_Call(function, arguments, nullptr); });
}

PyObject* Supervisor::call(PyObject* function, PyObject* arguments) {
  Supervisor* const outer = std::exchange(current, this);
  PyObject* result = call_python(function, arguments);
  current = outer;
  return result;
}

void Gil::acquire() {
  parking_at_exit([this] {
    PyEval_RestoreThread(thread_);
    return true;
  });
}

Interrupt Gil::signals() {
  if (!supervisor_ && PyThread_get_thread_ident() != main_thread) return {};
  const auto run_handlers = [](void* state) {
    auto& self = *static_cast<Gil*>(state);
    if (self.supervisor_ && self.supervisor_->wants_to_stop()) return true;
    if (PyThread_get_thread_ident() != main_thread) return false;
    self.with([&] {
      if (PyErr_CheckSignals() < 0) self.raised_.emplace();
    });
    return self.raised_.has_value();
  };
  return {run_handlers, this};
}

}  // namespace plait
