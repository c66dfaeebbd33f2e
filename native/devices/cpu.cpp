#include <algorithm>
#include <atomic>
#include <cstring>
#include <limits>
#include <mutex>

#include "devices/devices.h"
#include "memory/host_pool.h"

namespace plait {
namespace {

constexpr int64_t kCyclesPerSlice = 30'000'000;

// Returns whether the tasks succeeded, and fills in `failure` if not.
bool run_slice(const Dispatch& dispatch, int seat, int64_t begin, int64_t end, Failure& failure) {
  char* scratch = dispatch.scratch + seat * dispatch.scratch_stride;
  WatchedContext context(scratch, *dispatch.outcome, dispatch.watch, seat);
  const int32_t status = dispatch.kernel(&context, dispatch.buffers, dispatch.scalars, begin, end);
  if (status == 0) return true;
  failure = {Failure::Kind::kKernel, {context.error[0], context.error[1]}, dispatch.site, status};
  return false;
}

// The same, but a long stretch is cut into slices, so that a timeout or Ctrl-C can stop it.
bool run_tasks(const Dispatch& dispatch, int seat, int64_t begin, int64_t end, Failure& failure) {
  const auto [is_moot, state] = dispatch.watch;
  if (dispatch.split->cost >= 2 * kCyclesPerSlice && is_moot) [[unlikely]] {
    const int64_t slices = dispatch.split->cost / kCyclesPerSlice;
    const int64_t slice = std::max<int64_t>(dispatch.split->tasks / slices, 1);
    for (; !is_moot(state, seat); begin += slice) {
      if (end - begin <= slice) return run_slice(dispatch, seat, begin, end, failure);
      if (!run_slice(dispatch, seat, begin, begin + slice, failure)) return false;
    }
    return true;
  }
  return run_slice(dispatch, seat, begin, end, failure);
}

// Chunks before a failed one still run, and the earliest failure is kept. So the report is that of
// a serial run, however the tasks were divided.
class SharedLaunch {
 public:
  explicit SharedLaunch(const Dispatch& dispatch) : dispatch_(dispatch) {}

  void run() {
    const Split& split = *dispatch_.split;
    if (dispatch_.tracks) begin_ = profile::now();
    const LoopBody body{dispatch_.tracks ? run_and_record_chunk : run_chunk, poll, this};
    dispatch_.team->parallel_for(dispatch_.seat, body, split.tasks, split.shares, split.min_chunk);
    if (failed_at_.load(std::memory_order_relaxed) != kNowhere) dispatch_.outcome->fail(failure_);
  }

 private:
  static constexpr int64_t kNowhere = std::numeric_limits<int64_t>::max();

  static void run_chunk(void* state, int seat, int64_t begin, int64_t end) noexcept {
    auto& self = *static_cast<SharedLaunch*>(state);
    // Relaxed: outside the lock, a stale value only runs a chunk that could have been skipped.
    const auto is_moot = [&] { return begin > self.failed_at_.load(std::memory_order_relaxed); };
    if (is_moot() || self.dispatch_.outcome->is_cancelled()) return;
    Failure failure{};
    if (run_tasks(self.dispatch_, seat, begin, end, failure)) return;
    std::lock_guard lock(self.mutex_);
    if (is_moot()) return;
    self.failed_at_.store(begin, std::memory_order_relaxed);
    self.failure_ = failure;
  }

  static void run_and_record_chunk(void* state, int seat, int64_t begin, int64_t end) noexcept {
    const auto& self = *static_cast<SharedLaunch*>(state);
    const Dispatch& dispatch = self.dispatch_;
    const int64_t start = profile::now();
    run_chunk(state, seat, begin, end);
    if (seat != dispatch.seat) dispatch.tracks[seat].add_help(dispatch.site, start, self.begin_);
  }

  static void poll(void* state) noexcept {
    const Dispatch& dispatch = static_cast<SharedLaunch*>(state)->dispatch_;
    if (dispatch.watch.is_moot) dispatch.watch.is_moot(dispatch.watch.state, dispatch.seat);
  }

  // A copy, so that a helper finds all it needs in one place.
  alignas(kApart) const Dispatch dispatch_;
  std::atomic<int64_t> failed_at_{kNowhere};
  std::mutex mutex_;
  Failure failure_{};
  int64_t begin_ = 0;
};

void launch(const Dispatch& dispatch) noexcept {
  const Split& split = *dispatch.split;
  if (dispatch.team && split.shares > 1) {
    SharedLaunch(dispatch).run();
  } else if (Failure failure; !run_tasks(dispatch, dispatch.seat, 0, split.tasks, failure)) {
    dispatch.outcome->fail(failure);
  }
}

void copy(void* target, const void* source, size_t bytes) noexcept {
  std::memcpy(target, source, bytes);
}

}  // namespace

constinit const Device cpu_device{
    .allocate = host_pool::allocate,
    .record_demand = host_pool::record_demand,
    .launch = launch,
    .record = nullptr,
    .queue_copy = copy,
    .copy = copy,
};

}  // namespace plait
