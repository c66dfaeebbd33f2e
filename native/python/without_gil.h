// Lets a call run with the GIL released, while still answering Ctrl-C.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <optional>

#include "core/run.h"
#include "routines/gate.h"

namespace plait {

// Notes which thread is Python's main one: only that one handles signals.
void initialise_signals();

// For each call of Python's C API that may run Python code or release the GIL. Before 3.14, Python
// ends a daemon thread that asks for the GIL during shutdown by unwinding it, which would run our
// destructors without the GIL. This parks it, as later versions do. `action` must not throw.
template <typename Action>
auto parking_at_exit(Action action) {
  struct Guard {
    bool is_unwinding = true;
    ~Guard() {
      while (is_unwinding) pause();
    }
  } guard;
  const auto result = action();
  guard.is_unwinding = false;
  return result;
}

// PyObject_Call, in that way.
PyObject* call_python(PyObject* function, PyObject* arguments);

// The same, but it throws the function's error.
template <typename... Arguments>
nanobind::object invoke_python(nanobind::handle function, const Arguments&... arguments) {
  PyObject* result = call_python(function.ptr(), nanobind::make_tuple(arguments...).ptr());
  if (!result) throw nanobind::python_error();
  return nanobind::steal(result);
}

// Lets other threads stop the calls that one thread makes. Relaxed: the flag orders nothing.
struct Supervisor {
  static constinit thread_local Supervisor* current;

  bool wants_to_stop() const {
    return is_abandoned.load(std::memory_order_relaxed) || (deadline && Clock::now() > *deadline);
  }

  // `call_python`, under this supervisor.
  PyObject* call(PyObject* function, PyObject* arguments);

  std::optional<Clock::time_point> deadline;
  std::atomic<bool> is_abandoned{false};
};

class Gil {
 public:
  // With a gate, it keeps the GIL if Python has other threads, and yields to them when it polls.
  explicit Gil(DrawGate* gate = nullptr) : gate_(gate) {}

  // Runs `action` without the GIL. Throws the exception of a signal handler, if one raised.
  template <typename Action>
  void without(Action action) {
    without_again(action);
    if (raised_) throw std::move(*raised_);
  }

  // These are for use within that action, on its thread.
  template <typename Action>
  auto with(Action action) {
    const Scope<&Gil::acquire, &Gil::release> acquired(*this);
    return action();
  }
  template <typename Action>
  void without_again(Action action) {  // within `with`
    const Scope<&Gil::release, &Gil::acquire> released(*this);
    action();
  }
  Interrupt signals();  // and the wishes of the thread's supervisor

 private:
  template <void (Gil::*enter)(), void (Gil::*leave)()>
  struct Scope {
    explicit Scope(Gil& owner) : gil(owner) { (gil.*enter)(); }
    ~Scope() { (gil.*leave)(); }
    Gil& gil;
  };

  void release();
  void acquire();
  void let_others_run();

  DrawGate* const gate_;
  PyThreadState* thread_ = nullptr;  // null if the GIL was kept
  Supervisor* const supervisor_ = Supervisor::current;
  std::optional<nanobind::python_error> raised_;
};

}  // namespace plait
