// Quickselect on int64 keys, onto which elementwise ops map every dtype.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "routines/routine.h"

namespace plait {
namespace {

constexpr int64_t kFewest = 16, kMaxSamples = 255;
constexpr int64_t kFewestBracketed = 16384, kBracketSamples = 1024;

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

int64_t any_of(const int64_t* keys, int64_t count, uint64_t& noise) {
  noise = noise * 6364136223846793005 + 1442695040888963407;
  return keys[(noise >> 16) % count];
}

// From a sample, a key just beyond the wanted one, so that the part that is left is the short one.
int64_t pivot_for(const int64_t* keys, int64_t count, int64_t rank, uint64_t& noise) {
  int64_t sample[kMaxSamples];
  const auto length = static_cast<double>(count);
  const int64_t size = std::min(kMaxSamples, static_cast<int64_t>(std::sqrt(length) / 4) | 1);
  std::generate_n(sample, size, [&] { return any_of(keys, count, noise); });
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

// Two keys that most likely have the wanted one between them, and few others.
std::pair<int64_t, int64_t> bracket(const int64_t* keys, int64_t count, int64_t rank) {
  int64_t sample[kBracketSamples];
  uint64_t noise = 0;
  std::ranges::generate(sample, [&] { return any_of(keys, count, noise); });
  const double share = static_cast<double>(rank) / static_cast<double>(count);
  const double place = share * kBracketSamples, margin = 2 + 2.5 * std::sqrt(place * (1 - share));
  const auto at = [&](double wanted) {
    const auto n = static_cast<int64_t>(wanted);
    if (n < 0 || n >= kBracketSamples) return n < 0 ? INT64_MIN : INT64_MAX;
    select(sample, nullptr, kBracketSamples, n);
    return sample[n];
  };
  return {at(place - margin), at(place + margin)};
}

// Floyd and Rivest's step: one pass that moves no key puts each place below, in or above a bracket.
// Returns the range of `places` that holds the rank.
std::pair<int64_t, int64_t> narrow(const int64_t* keys, int64_t count, int64_t rank,
                                   int64_t* places, int64_t* inside) {
  const auto [low, high] = bracket(keys, count, rank);
  int64_t front = 0, back = count;
  for (int64_t n = 0; n < count; ++n) {
    const int64_t key = keys[n];
    places[front] = places[back - 1] = inside[n - front - (count - back)] = n;
    front += key < low, back -= key > high;
  }
  std::copy_n(inside, back - front, places + front);
  if (rank < front) return {0, front};
  return rank < back ? std::pair{front, back} : std::pair{back, count};
}

}  // namespace

// `rank` is taken to be within the row, which has at least one key.
PLAIT_ROUTINE void plait_partition(const int64_t* keys, int64_t count, int64_t rank, int64_t* out) {
  std::copy_n(keys, count, out);
  with_baseline([&] { select(out, nullptr, count, std::clamp<int64_t>(rank, 0, count - 1)); });
}

PLAIT_ROUTINE void plait_argpartition(const int64_t* keys, int64_t count, int64_t rank,
                                      int64_t* out, int64_t* work) {
  rank = std::clamp<int64_t>(rank, 0, count - 1);
  int64_t begin = 0, end = count;
  if (count < kFewestBracketed) {
    std::iota(out, out + count, 0);
  } else {
    std::tie(begin, end) = narrow(keys, count, rank, out, work);
  }
  std::transform(out + begin, out + end, work, [&](int64_t place) { return keys[place]; });
  select(work, out + begin, end - begin, rank - begin);
}

}  // namespace plait
