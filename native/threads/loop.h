// One parallel loop: how its iterations are divided, claimed and counted.
//
// Seat i of a team starts with the i-th contiguous share, so from one loop to the next a core meets
// the data that its cache holds. It takes half of what is left of its share, from the front, until
// none is left, and then does the same at the far end of the others'. No thread is waited for
// unless it has claimed something, so one that is late, busy or missing costs nothing.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "threads/waiting.h"

namespace plait {

struct LoopBody {
  void (*run)(void* state, int seat, int64_t begin, int64_t end) noexcept;
  void (*poll)(void* state) noexcept;  // for the owner, between its naps while it waits for helpers
  void* state;
};

// Reused for loop after loop, so a helper may look at it at any time. It reads the plain fields
// only while it holds a claim, and a loop cannot end while a claim is out.
class Loop {
 public:
  explicit Loop(int seats) : shares_(seats) {}

  // For the owner. Claims are no smaller than `min_chunk` where that can be helped.
  void start(LoopBody body, int64_t count, int shares, int64_t min_chunk);
  void join();

  // Runs chunks until none is left to claim. Returns whether it ran any.
  bool work(int seat);
  bool has_unclaimed() const;

 private:
  // Counts units, each of `unit_` iterations, so that a range fits one atomic word.
  struct Range {
    uint32_t begin = 0;
    uint32_t end = 0;
    uint32_t size() const { return end - begin; }
  };
  struct alignas(kApart) Share {
    std::atomic<uint64_t> unclaimed{0};
  };
  enum class End { kFront, kBack };

  Range claim(Share& share, End end);

  alignas(kApart) std::atomic<uint32_t> unfinished_{0};
  // A helper may read stale values of these two. That changes what it claims, but not validity.
  std::atomic<int> share_count_{0};
  std::atomic<uint32_t> min_claim_{1};
  LoopBody body_{};
  int64_t count_ = 0;
  int64_t unit_ = 1;
  alignas(kApart) std::vector<Share> shares_;
  Parker owner_;
};

}  // namespace plait
