// What one call records while a profile is open. Each seat writes to a track of its own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/sizes.h"
#include "threads/waiting.h"

namespace plait::profile {

// In nanoseconds.
inline int64_t now() { return Clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

// All that happened at one site.
struct Total {
  int64_t count = 0;
  int64_t time = 0;
  int64_t thread_time = 0;  // each launch's time, by the threads that it was divided between
  double flops = 0;
  double bytes = 0;

  Total& operator+=(const Total& other);
};

// A stretch of one thread's time.
struct Slice {
  Index site;
  bool is_help;  // a share of a launch that another thread made
  int32_t thread;
  int64_t begin;
  int64_t end;
  int64_t held;  // the bytes in use at its end, beyond those before the call
};

// No method throws: what finds no memory, or no room in the trace, is counted as dropped.
class alignas(kApart) Track {
 public:
  Track(size_t sites, int64_t held_before) : totals(sites), held_before_(held_before) {}

  // These three began at `begin`, and have just ended. The first two return the time taken.
  int64_t add_step(Index site, int64_t begin, bool is_traced) noexcept;
  int64_t add_launch(Index site, int64_t begin, int threads, int64_t flops, int64_t bytes) noexcept;
  void add_help(Index site, int64_t begin, int64_t launch_begin) noexcept;

  void add_sample(Index site, int64_t time) noexcept;
  // Keeps the sizes of a segment's run that took the most memory. `site` is its first launch.
  void add_sizes(Index site, std::span<const int64_t> values, int64_t arena_bytes) noexcept;

  struct Layout {
    int64_t arena_bytes = -1;
    std::vector<int64_t> sizes;
  };

  static constexpr size_t kMaxSlices = 200'000;

  std::vector<Total> totals;  // by site
  std::vector<Slice> slices;
  std::map<Index, Layout> layouts;
  int64_t dropped = 0;
  int64_t most_held = 0;

 private:
  int64_t held() noexcept;
  void trace(Index site, bool is_help, int64_t begin, int64_t end, int64_t bytes) noexcept;

  int64_t held_before_;
};

}  // namespace plait::profile
