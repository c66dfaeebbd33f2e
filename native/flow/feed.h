// The bounded queue through which one thread prefetches the inputs of another's steps.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "flow/heap.h"
#include "threads/waiting.h"

namespace plait::flow {

// Atomics are sequentially consistent because the Parkers rely on them.
class Feed {
 public:
  struct Input {
    size_t position;
    Value* value;  // held by the item
  };
  struct Item {
    std::vector<Input> inputs;
    int64_t bytes = 0;
  };

  // For the producer.
  void put(Item&& item);
  bool is_full() const { return holds_more_than(kMaxItems - 1, kMaxBytes); }
  bool wait_for_room(Clock::duration timeout);  // returns false if the time is up

  // For the consumer. Returns nothing once the queue is closed and empty.
  std::optional<Item> take();
  bool is_empty() const { return count_.load() == 0; }

  // For either: no more will be put, or no more will be taken.
  void close();
  bool is_closed() const { return is_closed_.load(); }

 private:
  static constexpr int64_t kMaxItems = 16;
  static constexpr int64_t kMaxBytes = 64 << 20;

  // One item is always welcome, however large.
  bool holds_more_than(int64_t items, int64_t bytes) const {
    const int64_t count = count_.load();
    return count > items || (count > 0 && bytes_.load() > bytes);
  }
  // A producer that has filled the queue waits for half, so that it is seldom woken.
  bool has_room() const { return is_closed() || !holds_more_than(kMaxItems / 2, kMaxBytes / 2); }

  std::mutex mutex_;
  std::deque<Item> items_;
  std::atomic<int64_t> count_{0};
  std::atomic<int64_t> bytes_{0};
  std::atomic<bool> is_closed_{false};
  Parker producer_;
  Parker consumer_;
};

}  // namespace plait::flow
