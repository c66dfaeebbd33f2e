// The call of a jitted function. When a variant accepts it, no Python code runs.
#pragma once

#include "python/convention.h"

namespace plait {

// One variant's convention and plan, both of which it borrows. With no plan, it only matches.
class Entry {
 public:
  Entry(nb::handle convention, nb::handle runner);

  bool matches(nb::tuple arguments, nb::dict keywords) const;

  // Invalid if the variant refuses the call. `is_running` is left true if the plan is what threw.
  nb::object call(PyObject* arguments, PyObject* keywords, bool& is_running) const;

 private:
  Convention convention_;
  BoundSegment* segment_ = nullptr;
  BoundProgram* program_ = nullptr;
};

// The type `Dispatch`, which _core.pyi documents.
nb::object make_dispatch_type();

}  // namespace plait
