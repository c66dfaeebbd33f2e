#include "core/layout.h"

#include <algorithm>
#include <utility>

#include "core/outcome.h"
#include "memory/pages.h"
#include "threads/waiting.h"

namespace plait {
namespace {

// In cycles. A fork and join costs a microsecond, and up to three where the cores share no cache.
constexpr int64_t kSmallestShare = 16'000;
constexpr int64_t kSmallestChunk = 4'000;

// A load stalls behind a store to the same offset in another page, and such addresses compete for
// one cache set. So each large slot starts this much further into a page than the one before.
constexpr int64_t kStagger = 23 * kAlignment;

// The first offset from `offset` on that is `phase` past a multiple of `unit`, a power of two.
int64_t advance(int64_t offset, int64_t unit, int64_t phase = 0) {
  return checked_add(offset, (phase - offset) & (unit - 1));
}

void check_fit(int64_t bytes, int64_t room) {
  if (bytes > room) throw Failure{Failure::Kind::kOverrun, {bytes, room}};
}

int64_t bytes_of(const Port& port, const Sizes& sizes) {
  int64_t shape[kMaxAxes];
  size_t rank = 0;
  for (const Formula length : port.shape) shape[rank++] = sizes[length];
  return bytes_of(port.dtype, {shape, rank});
}

bool accepts(const Segment& segment, std::span<const Argument> arguments, const Sizes& sizes) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const int64_t* length = arguments[i].shape;
    for (const Formula formula : segment.inputs[i].shape) {
      if (sizes.differs(formula, *length++)) return false;
    }
  }
  return std::ranges::none_of(segment.guards, [&](Formula g) { return sizes.is_negative(g); });
}

}  // namespace

Split split(int64_t tasks, int64_t cost, int width) {
  cost = std::max<int64_t>(cost, 0);
  const int64_t shares = std::min({int64_t{width}, tasks, cost / kSmallestShare});
  if (shares < 2) return {tasks, cost, tasks, 1};
  return {tasks, cost, tasks / (cost / kSmallestChunk), static_cast<int>(shares)};
}

bool Layout::fits(const Segment& segment, std::span<const Argument> arguments, int threads) const {
  if (threads != width) return false;
  const int64_t* known = key_.data();
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (size_t axis = 0; axis < segment.inputs[i].shape.size(); ++axis) {
      if (arguments[i].shape[axis] != *known++) return false;
    }
  }
  for (const Index input : segment.value_inputs) {
    if (arguments[input].number() != *known++) return false;
  }
  return true;
}

bool Layout::compute(const Segment& segment, std::span<const Argument> arguments, int threads) {
  // A refusal leaves the layout as it was: the next call may well be like the last that fitted.
  trial_.evaluate(segment.sizes, arguments);
  if (!accepts(segment, arguments, trial_)) return false;
  width = 0;
  std::swap(sizes, trial_);
  check_sizes(segment);
  scalars.clear();
  for (const Formula scalar : segment.launch_scalars) scalars.push_back(sizes[scalar]);
  check_buffers(segment);
  divide_work(segment, threads);
  place_slots(segment, threads);

  key_.clear();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const int64_t* shape = arguments[i].shape;
    key_.insert(key_.end(), shape, shape + segment.inputs[i].shape.size());
  }
  for (const Index input : segment.value_inputs) key_.push_back(arguments[input].number());
  width = threads;
  return true;
}

void Layout::check_sizes(const Segment& segment) const {
  for (const auto& [size, numbers, site] : segment.checks) {
    if (!sizes.is_negative(size)) continue;
    throw Failure{Failure::Kind::kKernel, {sizes[numbers[0]], sizes[numbers[1]]}, site, 1};
  }
  sizes.throw_on_overflow();
}

void Layout::check_buffers(const Segment& segment) {
  output_bytes.clear();
  for (const Port& port : segment.outputs) {
    output_bytes.push_back(bytes_of(port, sizes));
    check_fit(output_bytes.back(), non_negative(sizes[segment.buffers[port.buffer].bytes]));
  }
  for (const auto [home, index, formula] : segment.buffers) {
    const int64_t bytes = non_negative(sizes[formula]);
    if (home == Home::kInput) check_fit(bytes, bytes_of(segment.inputs[index], sizes));
    if (home == Home::kWeight) check_fit(bytes, segment.weights[index].bytes);
    if (home == Home::kSlot) check_fit(bytes, sizes[segment.slots[index]]);
  }
  for (const auto [source, target] : segment.copies) {
    check_fit(sizes[segment.buffers[source].bytes], sizes[segment.buffers[target].bytes]);
  }
}

void Layout::divide_work(const Segment& segment, int threads) {
  wants_team = false;
  narrow_cost = 0;
  splits.clear();
  for (const Launch& launch : segment.launches) {
    splits.push_back(split(sizes[launch.tasks], sizes[launch.cost], threads));
    wants_team |= splits.back().shares > 1;
  }
  // An actor that can keep all threads busy is best run alone: the data then stays where the last
  // loop left it. One is offered to others only if a good part of its work cannot.
  const bool has_branches = segment.receivers.size() >= segment.actors.size();
  stealable.clear();
  for (const Actor& actor : segment.actors) {
    double total = 0;
    double narrow = 0;
    for (Index i = actor.launches.begin; i < actor.launches.end; ++i) {
      const double cost = splits[i].tasks > 0 ? static_cast<double>(splits[i].cost) : 0;
      total += cost;
      if (splits[i].shares < threads) narrow += cost;
    }
    stealable.push_back(has_branches && narrow >= std::max(kSmallestStolenActor, total / 8));
    wants_team |= stealable.back() != 0;
    narrow_cost += narrow;
  }
}

void Layout::place_slots(const Segment& segment, int threads) {
  int64_t end = 0;
  int64_t phase = 0;
  const auto place = [&](int64_t bytes) {
    const bool is_large = bytes >= static_cast<int64_t>(kPage);
    const int64_t offset = is_large ? advance(end, kPage, phase += kStagger) : advance(end, kApart);
    end = checked_add(offset, bytes);
    return offset;
  };
  slot_offsets.clear();
  scratch_stride = 0;
  for (const Formula slot : segment.slots) slot_offsets.push_back(place(non_negative(sizes[slot])));
  for (const Launch& launch : segment.launches) {
    if (sizes[launch.tasks] > 0) scratch_stride = std::max(scratch_stride, sizes[launch.scratch]);
  }
  // Prefetchers run on to the end of a page, and would pull in another thread's scratch.
  scratch_stride = advance(scratch_stride, wants_team ? kPage : kAlignment);
  scratch_offset = place(checked_multiply(scratch_stride, wants_team ? threads : 1));
  if (!wants_team) scratch_stride = 0;  // whichever seat runs it has the only scratch
  arena_bytes = end;
}

}  // namespace plait
