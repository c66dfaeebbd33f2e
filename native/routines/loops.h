// Calls the inner loop of a ufunc that reports its failure as a floating-point flag.
#pragma once

#include "routines/routine.h"

namespace plait {

using InnerLoop = void (*)(char** buffers, const int64_t* sizes, const int64_t* steps, void* data);

// It is not generated, since LLVM may move other arithmetic between the call and the tests.
PLAIT_ROUTINE int64_t plait_loop_fails(InnerLoop loop, char** buffers, const int64_t* sizes,
                                       const int64_t* steps, void* data);

}  // namespace plait
