#include "accelerator/pools.h"

#include <algorithm>
#include <bit>

#include "core/outcome.h"
#include "core/sizes.h"

namespace plait {
namespace {

constexpr int64_t kGrain = 512;
constexpr int64_t kMaxStagedBytes = 32 << 20;
constexpr int64_t kMaxStagedCopies = 32;

}  // namespace

int64_t capacity_for(int64_t bytes) {
  const auto wanted = static_cast<uint64_t>(std::max(bytes, kGrain));
  const int64_t unit = std::max(kGrain, static_cast<int64_t>(std::bit_floor(wanted) / 8));
  return checked_add(static_cast<int64_t>(wanted), unit - 1) / unit * unit;
}

Extent DevicePool::take(int64_t capacity, int64_t most_idle) {
  Extent extent{.capacity = capacity};
  const auto found = idle_.lower_bound({capacity, nullptr});
  if (found != idle_.end() && found->first.first == capacity) {
    extent = {found->first.second, capacity, std::move(found->second)};
    idle_.erase(found);
    idle_bytes_ -= capacity;
  } else {
    trim(std::min(most_idle, 2 * peak_bytes_));
    extent.address = static_cast<char*>(driver_.allocate(capacity));
    if (!extent) {
      trim(0);
      extent.address = static_cast<char*>(driver_.allocate(capacity));
    }
    if (!extent) throw Failure{Failure::Kind::kOutOfDeviceMemory, {capacity, 0}};
  }
  peak_bytes_ = std::max(peak_bytes_, live_bytes_ += capacity);
  return extent;
}

void DevicePool::give(Extent extent) {
  idle_.emplace(std::pair(extent.capacity, extent.address), std::move(extent.busy));
  idle_bytes_ += extent.capacity;
  live_bytes_ -= extent.capacity;
}

void DevicePool::free(Extent extent) noexcept {
  driver_.free(extent.address);
  live_bytes_ -= extent.capacity;
  ++epoch_;
}

void DevicePool::trim(int64_t most_idle) noexcept {
  while (!idle_.empty() && idle_bytes_ > most_idle) {
    const auto largest = std::prev(idle_.end());
    driver_.free(largest->first.second);
    idle_bytes_ -= largest->first.first;
    idle_.erase(largest);
    ++epoch_;
  }
}

Extent PinnedPool::take(int64_t capacity) {
  Extent extent{.capacity = capacity};
  std::deque<Extent>& idle = idle_[capacity];
  const auto count = std::ssize(idle);
  const bool has_enough = count >= kMaxStagedCopies || count * capacity >= kMaxStagedBytes;
  if (count > 0 && (has_enough || !idle[0].busy || driver_.has_passed(idle[0].busy.get()))) {
    if (idle[0].busy) driver_.synchronize(idle[0].busy.get());
    extent.address = idle[0].address;
    idle.pop_front();
    idle_bytes_ -= capacity;
  } else {
    if (idle_bytes_ > 2 * std::max(peak_bytes_, kMaxStagedBytes)) trim();
    extent.address = static_cast<char*>(driver_.allocate_pinned(capacity));
    if (!extent) {
      trim();
      extent.address = static_cast<char*>(driver_.allocate_pinned(capacity));
    }
    if (!extent) throw Failure{Failure::Kind::kOutOfMemory, {capacity, 0}};
  }
  peak_bytes_ = std::max(peak_bytes_, live_bytes_ += capacity);
  return extent;
}

void PinnedPool::give(Extent extent) {
  idle_bytes_ += extent.capacity;
  live_bytes_ -= extent.capacity;
  idle_[extent.capacity].push_back(std::move(extent));
}

void PinnedPool::trim() noexcept {
  for (auto& [capacity, extents] : idle_) {
    for (const Extent& extent : extents) {
      try {
        if (extent.busy) driver_.synchronize(extent.busy.get());
      } catch (const DeviceFault&) {
        // The device is lost, and copies no more.
      }
      driver_.free_pinned(extent.address);
    }
  }
  idle_.clear();
  idle_bytes_ = 0;
}

}  // namespace plait
