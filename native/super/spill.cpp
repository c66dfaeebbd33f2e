#include "super/spill.h"

#include <array>
#include <atomic>
#include <memory>
#include <utility>

namespace plait {
namespace {

struct Spilled {
  int64_t number;
  std::string bytes;
};

// No lock, since a child of fork could find one held. Whoever exchanges a pointer owns it, and the
// exchange orders the accesses to what it points to.
std::array<std::atomic<Spilled*>, 4096> kept;
std::atomic<int64_t> count{0};

std::unique_ptr<Spilled> exchange(int64_t number, Spilled* other) {
  auto& place = kept[static_cast<uint64_t>(number) % kept.size()];
  return std::unique_ptr<Spilled>(place.exchange(other, std::memory_order_acq_rel));
}

}  // namespace

int64_t keep_spilled(std::string bytes) {
  const int64_t number = count.fetch_add(1, std::memory_order_relaxed);
  exchange(number, new Spilled{number, std::move(bytes)});
  return number;
}

std::string take_spilled(int64_t number) {
  const auto found = exchange(number, nullptr);
  return found && found->number == number ? std::move(found->bytes) : std::string();
}

}  // namespace plait
