#include "python/dispatch.h"

#include <structmember.h>

#include <cstddef>

namespace plait {
namespace {

struct Object {
  PyObject head;
  PyObject* variants;
};

PyObject*& variants_of(PyObject* self) { return reinterpret_cast<Object*>(self)->variants; }

nb::object dispatch(nb::handle self, PyObject* arguments, PyObject* keywords) {
  const auto named = [&] { return keywords ? nb::borrow<nb::dict>(keywords) : nb::dict(); };
  while (true) {
    // Keeps alive what the entries borrow, even if another thread replaces the variants.
    const auto variants = nb::borrow<nb::tuple>(variants_of(self.ptr()));
    if (!variants.is_valid() || !PyTuple_Check(variants.ptr())) throw nb::type_error("no variants");
    for (nb::handle variant : variants) {
      const Entry& entry = nb::cast<const Entry&>(nb::handle(PyTuple_GetItem(variant.ptr(), 0)));
      bool is_running = false;
      nb::object error;
      try {
        if (nb::object result = entry.call(arguments, keywords, is_running)) return result;
        continue;
      } catch (const nb::python_error& thrown) {
        if (!is_running) throw;
        error = nb::borrow(thrown.value());
      }
      return invoke_python(self.attr("_failed"), variant, error, nb::handle(arguments), named());
    }
    const nb::object answer =
        invoke_python(self.attr("_miss"), variants, nb::handle(arguments), named());
    if (answer.is_none()) continue;
    if (PyTuple_Check(answer.ptr())) return answer[0];
    PyObject* result =
        parking_at_exit([&] { return PyObject_Call(answer.ptr(), arguments, keywords); });
    if (!result) throw nb::python_error();
    return nb::steal(result);
  }
}

// nanobind turns C++ exceptions into Python's only in the functions that it wraps.
void set_python_error() noexcept {
  const nb::object rethrow = nb::cpp_function([] { throw; });
  Py_XDECREF(PyObject_CallNoArgs(rethrow.ptr()));
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  try {
    return dispatch(self, arguments, keywords).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception&) {
    set_python_error();
  } catch (const Failure&) {
    set_python_error();
  }
  return nullptr;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(variants_of(self));
  return 0;
}

int clear(PyObject* self) {
  Py_CLEAR(variants_of(self));
  return 0;
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  clear(self);
  type->tp_free(self);
  Py_DECREF(type);
}

}  // namespace

Entry::Entry(nb::handle convention, nb::handle runner) : convention_(convention) {
  if (runner.is_none()) return;
  if (!nb::try_cast(runner, segment_)) program_ = nb::cast<BoundProgram*>(runner);
}

bool Entry::matches(nb::tuple arguments, nb::dict keywords) const {
  Attempt attempt(arguments.ptr(), keywords.ptr());
  return convention_.match(attempt);
}

nb::object Entry::call(PyObject* arguments, PyObject* keywords, bool& is_running) const {
  Attempt attempt(arguments, keywords);
  if (!(segment_ || program_) || !convention_.match(attempt)) return {};
  is_running = true;
  nb::object outputs;
  try {
    outputs = segment_ ? segment_->run_borrowed(attempt.inputs)
                       : program_->run_borrowed(attempt.inputs, convention_.needs_elements());
  } catch (const nb::python_error&) {
    Convention::write_back(attempt);
    throw;
  }
  is_running = false;
  return outputs.is_none() ? nb::object() : convention_.finish(attempt, outputs);
}

nb::object make_dispatch_type() {
  static PyMemberDef members[] = {
      {"_variants", T_OBJECT_EX, offsetof(Object, variants), 0, nullptr},
      {nullptr, 0, 0, 0, nullptr},
  };
  static PyType_Slot slots[] = {
      {Py_tp_new, reinterpret_cast<void*>(PyType_GenericNew)},
      {Py_tp_call, reinterpret_cast<void*>(call)},
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(clear)},
      {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
      {Py_tp_members, members},
      {0, nullptr},
  };
  static PyType_Spec spec{"plait.runtime._core.Dispatch", sizeof(Object), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw nb::python_error();
  return nb::steal(type);
}

}  // namespace plait
