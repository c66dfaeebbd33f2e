// Python's containers at the border of a call: packing, unpacking and finding changes.
#pragma once

#include "python/numpy.h"

namespace plait {

// _core.pyi documents these.
void add_container_functions(nb::module_& module);

}  // namespace plait
