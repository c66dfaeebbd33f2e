// The captured runs of one segment, which the device replays with one request.
#pragma once

#include <cstdint>
#include <list>
#include <vector>

#include "accelerator/accelerator.h"

namespace plait {

class Replays {
 public:
  explicit Replays(Accelerator& device) : device_(device) {}
  Replays(const Replays&) = delete;
  ~Replays() {
    device_.tidy([&] {
      while (!entries_.empty()) drop_oldest();
    });
  }

  // Has the effect of `queue`, whose requests `key` must decide: their sizes and addresses. Only a
  // key that comes twice is captured, so sizes that keep changing cost nothing more. Needs a turn.
  template <typename Queue>
  void run(const std::vector<int64_t>& key, Queue queue) {
    Driver& driver = *device_.driver;
    auto found = entries_.begin();
    while (found != entries_.end() && found->key != key) ++found;
    if (found == entries_.end()) {
      queue();
      if (entries_.size() == kMaxKept) drop_oldest();
      entries_.push_front({key, nullptr});
      return;
    }
    entries_.splice(entries_.begin(), entries_, found);
    if (!found->replay) {
      driver.begin_capture();
      try {
        queue();
      } catch (...) {
        device_.tidy([&] { driver.drop(driver.end_capture()); });
        throw;
      }
      found->replay = driver.end_capture();
    }
    driver.replay(found->replay);
  }

 private:
  static constexpr size_t kMaxKept = 16;

  struct Entry {
    std::vector<int64_t> key;
    Driver::Replay* replay;
  };

  void drop_oldest() {
    if (entries_.back().replay) device_.driver->drop(entries_.back().replay);
    entries_.pop_back();
  }

  Accelerator& device_;
  std::list<Entry> entries_;  // the newest first
};

}  // namespace plait
