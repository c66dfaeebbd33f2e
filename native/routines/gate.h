// Keeps compiled draws from a `random.Random` apart from those of Python's threads.
//
// Only the GIL guards such a generator. So if the process has another Python thread, a call that
// draws from one keeps the GIL (python/without_gil.h). To let that thread run now and then, it first
// closes this gate, since its draws may be on any thread of the pool.
#pragma once

#include <atomic>
#include <thread>

namespace plait {

// runtime/generators.py makes one for each call, as two bytes of zeros.
struct DrawGate {
  static constinit thread_local DrawGate* current;  // of the call that this thread is to make

  // Acquire and release, so that the generator's state passes between the threads.
  void lock() {
    while (is_closed.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_closed.store(false, std::memory_order_release); }

  // Relaxed: it is set between draws, and the runtime orders those.
  std::atomic<bool> is_needed, is_closed;
};

static_assert(sizeof(DrawGate) == 2);

}  // namespace plait
