// Quickselect on int64 keys, onto which elementwise ops map every dtype.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "routines/routine.h"

namespace plait {
namespace {

constexpr int64_t kFewest = 16, kMaxSamples = 255;

// Moves the keys that pass to the front, with no branch on the data. `places` may be null.
template <typename Test>
int64_t split(int64_t* keys, int64_t* places, int64_t begin, int64_t end, Test passes) {
  int64_t front = begin;
  for (int64_t n = begin; n < end; ++n) {
    const bool moves = passes(keys[n]);
    std::swap(keys[n], keys[front]);
    if (places) std::swap(places[n], places[front]);
    front += moves;
  }
  return front;
}

// From a sample, a key just beyond the wanted one, so that the part that is left is the short one.
int64_t pivot_for(const int64_t* keys, int64_t count, int64_t rank, uint64_t& noise) {
  int64_t sample[kMaxSamples];
  const auto length = static_cast<double>(count);
  const int64_t size = std::min(kMaxSamples, static_cast<int64_t>(std::sqrt(length) / 4) | 1);
  for (int64_t n = 0; n < size; ++n) {
    noise = noise * 6364136223846793005 + 1442695040888963407;
    sample[n] = keys[(noise >> 16) % count];
  }
  const int64_t margin = 2 * rank < count ? size / 16 : -size / 16;
  const int64_t place = rank * size / count + margin;
  std::nth_element(sample, sample + place, sample + size);
  return sample[place];
}

void select(int64_t* keys, int64_t* places, int64_t end, int64_t rank) {
  int64_t begin = 0;
  for (uint64_t noise = 0; end - begin > kFewest;) {
    const int64_t pivot = pivot_for(keys + begin, end - begin, rank - begin, noise);
    const int64_t less = split(keys, places, begin, end, [=](int64_t x) { return x < pivot; });
    if (less > begin) {
      (rank < less ? end : begin) = less;
    } else {  // it is the least, and may have many equals
      begin = split(keys, places, begin, end, [=](int64_t x) { return x == pivot; });
      if (rank < begin) return;
    }
  }
  for (int64_t n = begin; n <= rank; ++n) {
    const int64_t least = std::min_element(keys + n, keys + end) - keys;
    std::swap(keys[n], keys[least]);
    if (places) std::swap(places[n], places[least]);
  }
}

}  // namespace

// `rank` is taken to be within the row, which has at least one key.
PLAIT_ROUTINE void plait_partition(const int64_t* keys, int64_t count, int64_t rank, int64_t* out) {
  std::copy_n(keys, count, out);
  with_baseline([&] { select(out, nullptr, count, std::clamp<int64_t>(rank, 0, count - 1)); });
}

PLAIT_ROUTINE void plait_argpartition(const int64_t* keys, int64_t count, int64_t rank,
                                      int64_t* out, int64_t* work) {
  std::copy_n(keys, count, work);
  std::iota(out, out + count, 0);
  select(work, out, count, std::clamp<int64_t>(rank, 0, count - 1));
}

}  // namespace plait
