// The table of functions through which the core reaches a device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/kernel.h"
#include "core/layout.h"
#include "core/outcome.h"
#include "memory/block.h"
#include "profile/track.h"
#include "threads/team.h"

namespace plait {

// Asked now and then during a long launch, by any seat that works on it, whether to give it up.
struct Watch {
  bool (*is_moot)(void* state, int seat) = nullptr;
  void* state = nullptr;
};

// The context of a kernel whose polls ask a watch.
class WatchedContext : public KernelContext {
 public:
  WatchedContext(void* memory, const Outcome& outcome, Watch watch, int seat)
      : KernelContext{memory, {0, 0}, outcome.cancel_flag(), kCyclesPerPoll, ask},
        watch_(watch),
        seat_(seat) {}

 private:
  static constexpr int64_t kCyclesPerPoll = 2'000'000;

  static int32_t ask(KernelContext* context) noexcept {
    auto& self = *static_cast<WatchedContext*>(context);
    self.fuel = kCyclesPerPoll;
    return self.watch_.is_moot && self.watch_.is_moot(self.watch_.state, self.seat_);
  }

  const Watch watch_;
  const int seat_;
};

// One launch, ready to go. What it points to stays valid until its actor has completed.
struct Dispatch {
  Kernel kernel;
  void* const* buffers;
  const int64_t* scalars;
  const Split* split;
  char* scratch;  // seat i's begins at scratch + i * scratch_stride
  int64_t scratch_stride;
  Team* team;  // null if the call runs on one thread
  int seat;
  Outcome* outcome;  // where to report a failure, at once or before the actor's event
  Index site;
  Watch watch{};
  profile::Track* tracks = nullptr;  // if given, the other seats note their shares there
};

// Completes an actor. A device signals it exactly once, from any thread.
struct Event {
  Team* team;
  Job* continuation;

  void signal() const { team->fulfil(*continuation); }
};

struct Device {
  // Returns an empty block if memory is exhausted.
  Block (*allocate)(size_t bytes) noexcept;
  // Learns how much one call took in all, to size its cache by.
  void (*record_demand)(size_t bytes) noexcept;
  // Runs a launch, or queues it behind the earlier ones.
  void (*launch)(const Dispatch& dispatch) noexcept;
  // Signals the event once all that has been queued has finished. Until then the actor sends no
  // message, so its memory is not reused. Null if `launch` finishes before it returns.
  void (*record)(Event event) noexcept;
  // Copies, or queues a copy behind the earlier launches.
  void (*queue_copy)(void* target, const void* source, size_t bytes) noexcept;
  // Copies a finished value.
  void (*copy)(void* target, const void* source, size_t bytes) noexcept;
};

}  // namespace plait
