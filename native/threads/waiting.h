// The two ways in which a thread waits: spinning, then sleeping.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <thread>

namespace plait {

using Clock = std::chrono::steady_clock;

// Data that different threads write is kept this far apart. CPUs fetch cache lines in pairs.
inline constexpr size_t kApart = 128;

// A thread spins this long for more work while its call is in flight: it bridges serial launches.
inline constexpr std::chrono::microseconds kSpinInCall{2000};
// And this long after the call: it bridges the Python between two calls.
inline constexpr std::chrono::microseconds kSpinBetweenCalls{200};
// A thread that waits within a call wakes this often, to look for a timeout or an interrupt.
inline constexpr std::chrono::milliseconds kLongestNap{10};

class Spinner {
 public:
  explicit Spinner(Clock::duration limit) : limit_(limit) {}

  // Waits for a moment. Returns false once the time is up.
  bool spin() {
    relax();
    if (++spins_ % kSpinsPerLook) return true;
    const auto now = Clock::now();
    if (spins_ == kSpinsPerLook) start_ = now;
    // On a crowded machine, the thread that we wait for may be waiting for this core.
    if (now - start_ > kYieldAfter) std::this_thread::yield();
    return now - start_ < limit_;
  }

  void restart() { spins_ = 0; }

 private:
  static constexpr size_t kSpinsPerLook = 128;
  static constexpr std::chrono::microseconds kYieldAfter{30};

  static void relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  Clock::duration limit_;
  Clock::time_point start_;
  size_t spins_ = 0;
};

// Lets one thread sleep until another has news. Waking a thread that is awake costs one load.
//
// The sleeper raises its flag and then looks for news; the waker publishes news and then looks at
// the flag. All four accesses must be sequentially consistent: then one side sees the other.
class alignas(kApart) Parker {
 public:
  template <typename HasNews>
  void sleep_unless(HasNews has_news, Clock::duration timeout = std::chrono::hours(24)) {
    asleep_.store(true);
    if (!has_news()) {
      std::unique_lock lock(mutex_);
      woken_.wait_for(lock, timeout, [this] { return !asleep_.load(); });
    }
    asleep_.store(false);
  }

  void wake() {
    if (!asleep_.load() || !asleep_.exchange(false)) return;
    // The sleeper is now either before its test of the flag or inside the wait, not in between.
    { std::lock_guard lock(mutex_); }
    woken_.notify_one();
  }

 private:
  std::atomic<bool> asleep_{false};
  std::mutex mutex_;
  std::condition_variable woken_;
};

}  // namespace plait
