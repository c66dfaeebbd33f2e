#include "threads/loop.h"

#include <algorithm>

namespace plait {
namespace {

// The last chunk of a share is about this fraction of it. That bounds both the idle time at the
// join and the number of chunks, each of which repeats the kernel's set-up.
constexpr int64_t kFinestSplit = 32;
constexpr int64_t kMaxUnits = int64_t{1} << 30;

constexpr uint64_t pack(uint64_t begin, uint64_t end) { return begin << 32 | end; }
constexpr uint32_t begin_of(uint64_t word) { return static_cast<uint32_t>(word >> 32); }
constexpr uint32_t end_of(uint64_t word) { return static_cast<uint32_t>(word); }

}  // namespace

void Loop::start(LoopBody body, int64_t count, int shares, int64_t min_chunk) {
  body_ = body;
  count_ = count;
  unit_ = (count - 1) / kMaxUnits + 1;
  const int64_t units = (count - 1) / unit_ + 1;
  const int64_t min_claim = std::max(min_chunk / unit_, units / (shares * kFinestSplit));
  min_claim_.store(static_cast<uint32_t>(std::clamp<int64_t>(min_claim, 1, units)),
                   std::memory_order_relaxed);
  share_count_.store(shares, std::memory_order_relaxed);
  unfinished_.store(static_cast<uint32_t>(units), std::memory_order_relaxed);
  // Release: whoever claims from a share sees all of the above, and the owner's earlier writes.
  for (int i = 0; i < shares; ++i) {
    shares_[i].unclaimed.store(pack(units * i / shares, units * (i + 1) / shares),
                               std::memory_order_release);
  }
}

Loop::Range Loop::claim(Share& share, End end) {
  uint64_t word = share.unclaimed.load(std::memory_order_relaxed);
  while (true) {
    const Range left{begin_of(word), end_of(word)};
    if (left.size() == 0) return {};
    const bool is_last = left.size() < 2 * min_claim_.load(std::memory_order_relaxed);
    const uint32_t size = is_last ? left.size() : left.size() / 2;
    const uint32_t cut = end == End::kFront ? left.begin + size : left.end - size;
    const uint64_t rest = end == End::kFront ? pack(cut, left.end) : pack(left.begin, cut);
    // If a later loop has put the same word here meanwhile, this is a valid claim on that loop.
    if (share.unclaimed.compare_exchange_weak(word, rest, std::memory_order_acquire,
                                              std::memory_order_relaxed)) {
      return end == End::kFront ? Range{left.begin, cut} : Range{cut, left.end};
    }
  }
}

bool Loop::work(int seat) {
  if (unfinished_.load(std::memory_order_relaxed) == 0) return false;
  const int shares = share_count_.load(std::memory_order_relaxed);
  uint32_t finished = 0;
  for (int step = 0; step < shares; ++step) {
    const int index = (seat + step) % shares;
    const End end = index == seat ? End::kFront : End::kBack;
    for (Range chunk; (chunk = claim(shares_[index], end)).size() != 0;) {
      const uint64_t stop = std::min<uint64_t>(uint64_t{chunk.end} * unit_, count_);
      body_.run(body_.state, seat, chunk.begin * unit_, static_cast<int64_t>(stop));
      finished += chunk.size();
    }
  }
  if (finished == 0) return false;
  // Publishes the chunks' writes to the owner; sequentially consistent for the parker.
  if (unfinished_.fetch_sub(finished) == finished) owner_.wake();
  return true;
}

void Loop::join() {
  const auto is_finished = [this] { return unfinished_.load() == 0; };
  for (Spinner spinner(kSpinInCall); !is_finished();) {
    if (spinner.spin()) continue;
    while (!is_finished()) {
      owner_.sleep_unless(is_finished, kLongestNap);
      body_.poll(body_.state);
    }
  }
}

bool Loop::has_unclaimed() const {
  if (unfinished_.load(std::memory_order_relaxed) == 0) return false;
  return std::ranges::any_of(shares_, [](const Share& share) {
    const uint64_t word = share.unclaimed.load(std::memory_order_relaxed);
    return begin_of(word) != end_of(word);
  });
}

}  // namespace plait
