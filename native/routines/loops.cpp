#include "routines/loops.h"

#include <cfenv>

namespace plait {

PLAIT_ROUTINE int64_t plait_loop_fails(InnerLoop loop, char** buffers, const int64_t* sizes,
                                       const int64_t* steps, void* data) {
  if (std::fetestexcept(FE_INVALID)) std::feclearexcept(FE_INVALID);
  loop(buffers, sizes, steps, data);
  return std::fetestexcept(FE_INVALID) != 0;
}

}  // namespace plait
