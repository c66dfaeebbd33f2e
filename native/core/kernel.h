// The contract between the runtime and generated CPU code.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace plait {

struct KernelContext {
  void* scratch;                          // this thread's own, aligned, with arbitrary contents
  int64_t error[2];                       // a kernel that fails leaves its message's numbers here
  const std::atomic<int32_t>* cancelled;  // nonzero once the call's results are of no use
  // A task that may be long subtracts its cycles from `fuel`, and calls `poll` when that falls
  // below zero. `poll` refuels, and returns nonzero if the kernel is to return at once.
  int64_t fuel = 0;
  int32_t (*poll)(KernelContext* context) noexcept = nullptr;
};

static_assert(offsetof(KernelContext, error) == 8 && offsetof(KernelContext, cancelled) == 24 &&
              offsetof(KernelContext, fuel) == 32 && offsetof(KernelContext, poll) == 40);

// Runs the tasks [begin, end). Returns 0, or n for the launch's failure number n - 1.
using Kernel = int32_t (*)(KernelContext* context, void* const* buffers, const int64_t* scalars,
                           int64_t begin, int64_t end);

}  // namespace plait
