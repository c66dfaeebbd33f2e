// Divides a super-kernel's time between its parts, while a profile is open.
//
// Generated code polls when its fuel runs out, and says which part it is in. So a profile needs no
// other code: it only hands out less fuel, enough for a few microseconds, and gives the time since
// the last poll to the part that polls.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>

#include "profile/track.h"

namespace plait::super {

class Sampler {
 public:
  // Returns the fuel until the next sample. It varies, or samples could fall in step with a loop.
  int64_t sample(profile::Track& track, Index site) {
    const int64_t time = profile::now() - last_;
    last_ += time;
    track.add_sample(site, time);
    if (time < kInterval) fuel_ = std::min(fuel_ + fuel_ / 4, kMaxFuel);
    if (time > 2 * kInterval) fuel_ = std::max(fuel_ - fuel_ / 4, kLeastFuel);
    return fuel_ / 2 + static_cast<int64_t>(random_()) % fuel_;
  }

  void skip(int64_t time) { last_ += time; }  // a launch has a time of its own

 private:
  static constexpr int64_t kInterval = 3'000;  // in nanoseconds
  static constexpr int64_t kLeastFuel = 1'000;
  static constexpr int64_t kMaxFuel = 300'000;

  int64_t last_ = profile::now();
  int64_t fuel_ = kLeastFuel;
  std::minstd_rand random_;
};

}  // namespace plait::super
