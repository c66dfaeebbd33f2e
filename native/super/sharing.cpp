#include "super/sharing.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "memory/host_pool.h"

namespace plait::super {
namespace {

constexpr int64_t kBytesPerCopy = 64 << 10;

void copy_together(char* target, const Extent& source, Team& team, int seat) {
  struct Copy {
    char* target;
    Extent source;
  } copy{target, source};
  const auto copy_pieces = [](void* state, int, int64_t begin, int64_t end) noexcept {
    const auto& [to, from] = *static_cast<Copy*>(state);
    const int64_t offset = begin * kBytesPerCopy;
    std::memcpy(to + offset, from.data() + offset,
                std::min(end * kBytesPerCopy, from.bytes) - offset);
  };
  const int64_t pieces = (source.bytes + kBytesPerCopy - 1) / kBytesPerCopy;
  if (pieces == 1) copy_pieces(&copy, seat, 0, 1);
  if (pieces <= 1) return;
  const int shares = static_cast<int>(std::min<int64_t>(team.width(), pieces));
  team.parallel_for(seat, {copy_pieces, [](void*) noexcept {}, &copy}, pieces, shares, 1);
}

}  // namespace

void Trips::run(Services* services, int64_t first, int64_t last) const {
  const auto border = [&](int64_t n) { return n == blocks ? stop : start + n * block; };
  for (const int64_t step = record_bytes ? 1 : last - first; first < last; first += step) {
    task(services, captures, border(first), border(first + step), records + first * record_bytes);
  }
}

std::optional<Failure> SharedTrips::run(Team& team, int seat, int shares) {
  if (trips.is_uneven) {
    team.parallel_for(seat, {take_turns, poll, this}, shares, shares, 1);
  } else {
    team.parallel_for(seat, {take_share, poll, this}, trips.blocks - first_, shares, 1);
  }
  return failure_;
}

// From one loop to the next, a seat gets the same trips, and so the data that its cache holds.
void SharedTrips::take_share(void* state, int seat, int64_t begin, int64_t end) noexcept {
  auto& self = *static_cast<SharedTrips*>(state);
  self.work(seat, self.first_ + begin, self.first_ + end);
}

// A block at a time, in order. Relaxed: the count only hands out numbers.
void SharedTrips::take_turns(void* state, int seat, int64_t, int64_t) noexcept {
  auto& self = *static_cast<SharedTrips*>(state);
  for (int64_t n; (n = self.next_.fetch_add(1, std::memory_order_relaxed)) < self.trips.blocks;) {
    self.work(seat, n, n + 1);
  }
}

void SharedTrips::poll(void* state) noexcept {
  auto& self = *static_cast<SharedTrips*>(state);
  self.poll_(self.state_);
}

void SharedTrips::work(int seat, int64_t first, int64_t last) noexcept {
  if (is_moot(first)) return;
  Attempt attempt{first, last};
  const std::optional<Failure> failure = worker_(state_, *this, seat, attempt);
  if (!attempts_.empty()) attempts_[first] = attempt;
  if (!failure) return;
  std::lock_guard lock(mutex_);
  if (is_moot(first)) return;
  failed_at_.store(first, std::memory_order_relaxed);
  failure_ = failure;
}

std::vector<Attempt> SharedTrips::moot_attempts() const {
  std::vector<Attempt> moot;
  std::ranges::copy_if(attempts_, std::back_inserter(moot),
                       [&](const Attempt& x) { return x.first < x.last && is_moot(x.first); });
  return moot;
}

int64_t Checkpoint::bytes_of(std::span<const Extent> extents) {
  int64_t bytes = 0;
  for (const Extent& extent : extents) bytes += extent.bytes;
  return bytes;
}

Checkpoint::Checkpoint(std::span<const Extent> extents, Team& team, int seat) : extents_(extents) {
  if (extents.empty() || !(copy_ = host_pool::allocate(bytes_of(extents)))) return;
  char* place = copy_.data();
  for (const Extent& extent : extents) {
    copy_together(place, extent, team, seat);
    place += extent.bytes;
  }
}

void Checkpoint::undo(const std::function<void()>& replay) const {
  std::vector<Block> twins;
  std::vector<char*> arrays;
  const char* saved = copy_.data();
  for (const Extent& extent : extents_) {
    const Block& twin = twins.emplace_back(host_pool::allocate(extent.array_bytes + 1));
    if (!twin) return;
    std::copy_n(arrays.emplace_back(*extent.capture), extent.array_bytes, twin.data());
    std::copy_n(saved, extent.bytes, twin.data() + extent.offset);
    saved += extent.bytes;
  }
  for (size_t n = 0; n < twins.size(); ++n) *extents_[n].capture = twins[n].data();
  replay();
  saved = copy_.data();
  for (size_t n = 0; n < twins.size(); ++n) {
    const Extent& extent = extents_[n];
    const char* replayed = extent.data();
    *extent.capture = arrays[n];
    for (int64_t at = 0; at < extent.bytes; ++at) {
      if (replayed[at] != saved[at]) extent.data()[at] = saved[at];
    }
    saved += extent.bytes;
  }
}

}  // namespace plait::super
