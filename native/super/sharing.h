// Divides the independent trips of a loop between the threads of a team.
//
// Generated code cuts the trips into blocks, whose size does not depend on the number of threads.
// Each block leaves its partial sums in a record of its own, so no result does either.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <limits>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/outcome.h"
#include "memory/block.h"
#include "threads/team.h"

namespace plait::super {

struct Services;

// An array that the trips write, and the part of it in which they may.
struct Extent {
  char** capture;  // where the task finds the array's address
  int64_t array_bytes;
  int64_t offset;
  int64_t bytes;

  char* data() const { return *capture + offset; }
};

// One thread's run of the blocks [first, last), with what it takes to stop a replay at the same
// instruction: the fuel that it began with, and the number of polls that let it go on.
struct Attempt {
  int64_t first = 0;
  int64_t last = 0;
  int64_t fuel = 0;
  int64_t polls = 0;
};

// What generated code fills in: see kernels/regions/sharing.py. The extents follow it.
struct Trips {
  void (*task)(Services*, const void* captures, int64_t begin, int64_t end, char* record);
  const void* captures;
  int64_t start;
  int64_t stop;
  int64_t block;   // the trips of each but the last, which also takes those that are left over
  int64_t blocks;
  int64_t cost;    // of all, in cycles
  int64_t is_open;    // whether that is only a lower bound
  int64_t is_uneven;  // whether some trips take much longer than others
  char* records;
  int64_t record_bytes;
  int64_t part;
  // Where a trip may fail, and the caller would then see what later ones have written.
  int64_t extent_count;

  std::span<const Extent> extents() const {
    return {reinterpret_cast<const Extent*>(this + 1), static_cast<size_t>(extent_count)};
  }

  // The blocks [first, last).
  void run(Services* services, int64_t first, int64_t last) const;
};

// One loop while threads work on it. The failure that it keeps is that of the earliest trip.
class SharedTrips {
 public:
  // Runs the attempt's blocks in a seat, and fills in the rest of it. It gives up soon after
  // `is_moot(first)`.
  using Worker = std::optional<Failure> (*)(void* state, SharedTrips& loop, int seat,
                                            Attempt& attempt) noexcept;

  SharedTrips(const Trips& all, int64_t first, Worker worker, void (*wait)(void*) noexcept,
              void* state)
      : trips(all),
        first_(first),
        worker_(worker),
        poll_(wait),
        state_(state),
        attempts_(all.extent_count > 0 ? all.blocks : 0),
        next_(first) {}

  std::optional<Failure> run(Team& team, int seat, int shares);

  // Relaxed: a stale value only lets a block run a little longer.
  bool is_moot(int64_t block) const { return block > failed_at_.load(std::memory_order_relaxed); }

  // After `run`: the attempts at trips that follow the failure, if the loop has extents.
  std::vector<Attempt> moot_attempts() const;

  const Trips& trips;

 private:
  static void take_share(void* state, int seat, int64_t begin, int64_t end) noexcept;
  static void take_turns(void* state, int seat, int64_t, int64_t) noexcept;
  static void poll(void* state) noexcept;
  void work(int seat, int64_t first, int64_t last) noexcept;

  const int64_t first_;
  const Worker worker_;
  void (*const poll_)(void*) noexcept;
  void* const state_;
  std::atomic<int64_t> failed_at_{std::numeric_limits<int64_t>::max()};
  std::mutex mutex_;
  std::optional<Failure> failure_;
  std::vector<Attempt> attempts_;  // by first block
  alignas(kApart) std::atomic<int64_t> next_;
};

// A copy of the extents, so that what trips write after an earlier one has failed can be undone.
class Checkpoint {
 public:
  static int64_t bytes_of(std::span<const Extent> extents);

  // Is false if memory is exhausted.
  Checkpoint(std::span<const Extent> extents, Team& team, int seat);
  explicit operator bool() const { return extents_.empty() || static_cast<bool>(copy_); }

  // Puts back the bytes that `replay` changes, and no others: another thread may be writing those.
  // It runs on private copies of the arrays. If there is no memory for them, nothing is undone.
  void undo(const std::function<void()>& replay) const;

 private:
  const std::span<const Extent> extents_;
  Block copy_;
};

}  // namespace plait::super
