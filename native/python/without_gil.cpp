#include "python/without_gil.h"

#include <pthread.h>

#include <mutex>

namespace plait {
namespace {

namespace nb = nanobind;

unsigned long main_thread = 0;

bool has_other_threads() {
  PyThreadState* const own = PyThreadState_Get();
  return PyInterpreterState_ThreadHead(PyInterpreterState_Get()) != own || PyThreadState_Next(own);
}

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

void Gil::release() {
  const bool keeps = gate_ && has_other_threads();
  if (keeps) gate_->is_needed.store(true, std::memory_order_relaxed);
  thread_ = keeps ? nullptr : PyEval_SaveThread();
}

void Gil::acquire() {
  if (!thread_) return;
  parking_at_exit([this] {
    PyEval_RestoreThread(thread_);
    return true;
  });
}

void Gil::let_others_run() {
  thread_ = PyEval_SaveThread();
  acquire();
  thread_ = nullptr;
}

Interrupt Gil::signals() {
  if (!supervisor_ && !gate_ && PyThread_get_thread_ident() != main_thread) return {};
  const auto run_handlers = [](void* state) {
    auto& self = *static_cast<Gil*>(state);
    if (self.supervisor_ && self.supervisor_->wants_to_stop()) return true;
    std::unique_lock<DrawGate> closed;
    if (!self.thread_) {
      closed = std::unique_lock(*self.gate_);
      self.let_others_run();
    }
    if (PyThread_get_thread_ident() != main_thread) return false;
    self.with([&] {
      if (PyErr_CheckSignals() < 0) self.raised_.emplace();
    });
    return self.raised_.has_value();
  };
  return {run_handlers, this};
}

}  // namespace plait
