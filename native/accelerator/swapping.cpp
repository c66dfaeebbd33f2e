#include "accelerator/swapping.h"

#include <algorithm>
#include <queue>

namespace plait {
namespace {

constexpr int64_t kMaxStepsAhead = 4;

// The steps [begin, end), in which an item is alive and not used.
struct Gap {
  int64_t begin;
  int64_t end;
  Index item;
  bool is_upload = false;  // the item has not been on the device yet
};

std::vector<Gap> gaps_of(std::span<const SwapItem> items, int64_t steps) {
  std::vector<Gap> gaps;
  for (Index i = 0; i < items.size(); ++i) {
    const SwapItem& item = items[i];
    int64_t begin = item.start == SwapItem::Start::kOnDevice ? 0 : item.steps[0];
    for (const int64_t step : item.steps) {
      if (begin < step) gaps.push_back({begin, step, i});
      begin = step + 1;
    }
    if (item.outlives && begin < steps) gaps.push_back({begin, steps, i});
  }
  std::ranges::stable_sort(gaps, {}, &Gap::begin);
  return gaps;
}

// By step: what it uses itself.
std::vector<int64_t> needs_of(std::span<const SwapItem> items, std::span<const int64_t> scratch) {
  std::vector<int64_t> needs(scratch.begin(), scratch.end());
  for (const SwapItem& item : items) {
    for (const Index step : item.steps) needs[step] = checked_add(needs[step], item.bytes);
  }
  return needs;
}

// The gaps that items spend on the host. Adds the others to `loads`.
std::vector<Gap> choose(std::span<const SwapItem> items, std::vector<int64_t>& loads,
                        int64_t limit) {
  const auto ends_sooner = [](const Gap& a, const Gap& b) { return a.end < b.end; };
  std::priority_queue<Gap, std::vector<Gap>, decltype(ends_sooner)> open;
  const auto add = [&](const Gap& gap, int64_t bytes) {
    for (int64_t step = gap.begin; step < gap.end; ++step) {
      loads[step] = checked_add(loads[step], bytes);
    }
  };
  const std::vector<Gap> gaps = gaps_of(items, std::ssize(loads));
  std::vector<Gap> chosen;
  auto next = gaps.begin();
  for (int64_t step = 0; step < std::ssize(loads); ++step) {
    for (; next != gaps.end() && next->begin == step; ++next) {
      add(*next, items[next->item].bytes);
      open.push(*next);
    }
    for (; loads[step] > limit; open.pop()) {
      add(chosen.emplace_back(open.top()), -items[open.top().item].bytes);
    }
  }
  return chosen;
}

}  // namespace

int64_t least_memory(std::span<const SwapItem> items, std::span<const int64_t> scratch) {
  return scratch.empty() ? 0 : std::ranges::max(needs_of(items, scratch));
}

std::vector<Swap> plan_swaps(std::span<const SwapItem> items, std::span<const int64_t> scratch,
                             int64_t limit) {
  std::vector<int64_t> loads = needs_of(items, scratch);
  std::vector<Gap> away = choose(items, loads, limit);
  for (Index i = 0; i < items.size(); ++i) {
    if (items[i].start == SwapItem::Start::kOnHost) away.push_back({0, items[i].steps[0], i, true});
  }
  std::ranges::stable_sort(away, {}, &Gap::end);
  const auto claim = [&](int64_t step, const Gap& gap) {
    const int64_t bytes = items[gap.item].bytes;
    if (loads[step] > limit - bytes) return false;
    loads[step] += bytes;
    return true;
  };
  std::vector<Swap> swaps;
  const auto add = [&](int64_t step, Swap::Kind kind, const Gap& gap) {
    swaps.push_back({static_cast<Index>(step), kind, gap.item});
  };
  for (Gap& gap : away) {
    if (gap.end == std::ssize(loads)) continue;
    const int64_t earliest = std::max(gap.begin, gap.end - kMaxStepsAhead);
    while (gap.end > earliest && claim(gap.end - 1, gap)) --gap.end;
    add(gap.end, Swap::Kind::kFetch, gap);
  }
  for (const Gap& gap : away) {
    const int64_t latest = std::min(gap.end, gap.begin + kMaxStepsAhead);
    int64_t leaves = gap.begin;
    while (!gap.is_upload && leaves < latest && claim(leaves, gap)) ++leaves;
    if (gap.is_upload || leaves == gap.end) continue;  // it has room to stay after all
    add(gap.begin, Swap::Kind::kSave, gap);
    add(leaves, Swap::Kind::kEvict, gap);
  }
  std::ranges::sort(swaps);
  return swaps;
}

}  // namespace plait
