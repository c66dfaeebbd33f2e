#include "profile/track.h"

#include <unistd.h>

#include <algorithm>
#include <new>

#include "memory/host_pool.h"

namespace plait::profile {

Total& Total::operator+=(const Total& other) {
  count += other.count;
  time += other.time;
  thread_time += other.thread_time;
  flops += other.flops;
  bytes += other.bytes;
  return *this;
}

int64_t Track::add_step(Index site, int64_t begin, bool is_traced) noexcept {
  const int64_t end = now();
  totals[site] += {.count = 1, .time = end - begin};
  if (is_traced) trace(site, false, begin, end, held());
  return end - begin;
}

int64_t Track::add_launch(Index site, int64_t begin, int threads, int64_t flops,
                          int64_t bytes) noexcept {
  const int64_t time = add_step(site, begin, true);
  totals[site] += {0, 0, time * threads, static_cast<double>(flops), static_cast<double>(bytes)};
  return time;
}

// The chunks that one thread takes of one launch make one slice.
void Track::add_help(Index site, int64_t begin, int64_t launch_begin) noexcept {
  Slice* last = slices.empty() ? nullptr : &slices.back();
  if (last && last->is_help && last->site == site && last->begin >= launch_begin) {
    last->end = now();
  } else {
    trace(site, true, begin, now(), 0);
  }
}

void Track::add_sample(Index site, int64_t time) noexcept {
  totals[site].time += time;
  held();
}

void Track::add_sizes(Index site, std::span<const int64_t> values, int64_t arena_bytes) noexcept {
  try {
    Layout& layout = layouts[site];
    if (arena_bytes > layout.arena_bytes) layout = {arena_bytes, {values.begin(), values.end()}};
  } catch (const std::bad_alloc&) {
    ++dropped;
  }
}

int64_t Track::held() noexcept {
  const int64_t bytes = static_cast<int64_t>(host_pool::usage().live_bytes) - held_before_;
  most_held = std::max(most_held, bytes);
  return bytes;
}

void Track::trace(Index site, bool is_help, int64_t begin, int64_t end, int64_t bytes) noexcept {
  static thread_local const int32_t thread = gettid();
  try {
    if (slices.size() < kMaxSlices) {
      return slices.push_back({site, is_help, thread, begin, end, bytes});
    }
  } catch (const std::bad_alloc&) {
  }
  ++dropped;
}

}  // namespace plait::profile
