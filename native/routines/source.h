// Random generators as compiled code sees them. runtime/generators.py has the same layouts.
#pragma once

#include <numpy/random/bitgen.h>

#include "routines/routine.h"

namespace plait {

// The second of a pair of normal numbers, which `RandomState` and `random.Random` keep.
struct Spare {
  int is_held;
  double value;
};

// It starts with a `bitgen_t`, so NumPy's own distributions take it too.
struct Source {
  double uniform() { return bits.next_double(bits.state); }
  uint32_t word() { return bits.next_uint32(bits.state); }

  bitgen_t bits;
  Spare* spare;
};

}  // namespace plait
