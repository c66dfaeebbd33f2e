#include "python/recording.h"

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <new>

#include "memory/host_pool.h"

namespace plait {

Recording::Recording() { open_.push_back(this); }

void Recording::add_to_all(const PlanTables& tables, const std::vector<profile::Track>& tracks) {
  for (Recording* recording : open_) {
    for (const profile::Track& track : tracks) recording->add(tables, track);
  }
}

void Recording::add(const PlanTables& tables, const profile::Track& track) {
  PyObject* plan = tables.sites[PlanTables::kWholePlan].ptr();
  if (!positions_.contains(plan)) {
    entries_.push_back({tables.sites, {tables.sites.size(), 0}});
    positions_[plan] = entries_.size() - 1;
  }
  profile::Track& sum = entries_[positions_[plan]].sum;
  for (size_t site = 0; site < sum.totals.size(); ++site) sum.totals[site] += track.totals[site];
  for (const auto& [site, layout] : track.layouts) {
    sum.add_sizes(site, layout.sizes, layout.arena_bytes);
  }
  const size_t kept = std::min(track.slices.size(), profile::Track::kMaxSlices - slices_);
  sum.slices.insert(sum.slices.end(), track.slices.begin(), track.slices.begin() + kept);
  slices_ += kept;
  sum.dropped += track.dropped + static_cast<int64_t>(track.slices.size() - kept);
  sum.most_held = std::max(sum.most_held, track.most_held);
}

nb::list Recording::plans() const {
  nb::list plans;
  for (const auto& [sites, sum] : entries_) {
    nb::list totals, slices;
    nb::dict sizes;
    for (const auto& [count, time, thread_time, flops, bytes] : sum.totals) {
      totals.append(nb::make_tuple(count, time, thread_time, flops, bytes));
    }
    for (const auto& [site, is_help, thread, begin, end, held] : sum.slices) {
      slices.append(nb::make_tuple(site, is_help, thread, begin, end, held));
    }
    for (const auto& [site, layout] : sum.layouts) sizes[nb::int_(site)] = layout.sizes;
    plans.append(nb::make_tuple(sites, totals, slices, sizes, sum.dropped, sum.most_held));
  }
  return plans;
}

void Recorded::begin() {
  const auto held = static_cast<int64_t>(host_pool::usage().live_bytes);
  tracks_.assign(run_.width, {tables_.sites.size(), held});
  run_.tracks = tracks_.data();
  start_ = profile::now();
}

void Recorded::end() noexcept {
  run_.tracks = nullptr;
  tracks_[0].add_step(PlanTables::kWholePlan, start_, true);
  try {
    if (!is_discarded_) Recording::add_to_all(tables_, tracks_);
  } catch (const std::bad_alloc&) {  // the call's own result matters more
  }
}

}  // namespace plait
