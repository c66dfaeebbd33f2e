// How the actors of a segment fire and pass messages.
//
// An actor is ready when its last sender has finished, and that sender's thread goes on to run it.
// If several become ready, the thread offers those that are worth moving to its team, and keeps the
// rest on a list of its own. After a failure the messages still flow but nothing is launched, so a
// run always ends the same way, with every count wound up for the next.
//
// Once a thread has sent its last message, another may finish the run and reuse the frame. So it
// touches the frame only while it holds an actor that has yet to finish.
#include <algorithm>
#include <chrono>

#include "core/frame.h"

namespace plait {
namespace {

constexpr uint64_t kCyclesPerLaunch = 1'000;  // generous, so that cheap launches poll often enough
constexpr int64_t kBytesPerCopy = 64 << 20;   // a longer copy can be cancelled between its pieces

}  // namespace

bool SegmentFrame::poll(void* frame, int seat) {
  const auto& self = *static_cast<SegmentFrame*>(frame);
  self.run_->poll(seat);
  return self.outcome_->is_cancelled();
}

void SegmentFrame::run_job(Job& job, int seat) noexcept {
  auto& activation = static_cast<Activation&>(job);
  SegmentFrame& frame = *activation.frame;
  if (frame.run_from(activation, seat) && frame.sequel) frame.sequel->run(*frame.sequel, seat);
}

// Returns whether this thread reached the output actor.
bool SegmentFrame::run_from(Activation& first, int seat) {
  JobList kept;
  for (Activation* current = &first; current;) {
    const Actor& actor = *current->actor;
    if (actor.kind == ActorKind::kOutput) return true;
    const bool is_done = actor.kind == ActorKind::kDataSource || fire(*current, seat);
    Activation* next = is_done ? send(actor, kept, seat) : nullptr;
    current = next ? next : static_cast<Activation*>(kept.pop_front());
  }
  return false;
}

// Returns false if the actor will complete later, by an event.
bool SegmentFrame::fire(Activation& activation, int seat) {
  if (activation.is_in_flight) {
    activation.is_in_flight = false;
    return true;
  }
  const Span launches = activation.actor->launches;
  for (Index i = launches.begin; i < launches.end; ++i) launch(i, seat);
  const Device& device = run_->device;
  if (!device.record) return true;
  activation.is_in_flight = true;
  team_->promise();
  device.record({team_, &activation});
  return false;
}

// Adds the receivers that become ready to `kept`, or offers them. Returns a stealable one instead
// of offering it if this thread has nothing else to do.
SegmentFrame::Activation* SegmentFrame::send(const Actor& sender, JobList& kept, int seat) {
  run_->tally(seat).actor_messages += sender.messages;
  Activation* held = nullptr;
  // Backwards, so that `kept` yields them in the plan's order.
  for (Index i = sender.receivers.end; i-- > sender.receivers.begin;) {
    Activation& receiver = activations_[segment.receivers[i]];
    if (!deliver(receiver)) continue;
    if (receiver.is_stealable) {
      if (held) team_->push(seat, *held);
      held = &receiver;
    } else {
      kept.push_front(&receiver);
    }
  }
  if (!held || kept.empty()) return held;
  team_->push(seat, *held);
  return nullptr;
}

// Returns whether this was the last message that the receiver waited for.
bool SegmentFrame::deliver(Activation& receiver) {
  const Index senders = receiver.actor->senders;
  if (senders == 1) return true;
  Index pending;
  if (team_) {
    // Each sender releases its writes, and the last one acquires them all.
    pending = receiver.pending.fetch_sub(1, std::memory_order_acq_rel) - 1;
  } else {
    pending = receiver.pending.load(std::memory_order_relaxed) - 1;
    receiver.pending.store(pending, std::memory_order_relaxed);
  }
  if (pending == 0) receiver.pending.store(senders, std::memory_order_relaxed);
  return pending == 0;
}

void SegmentFrame::copy(Span copies, int seat) {
  for (Index i = copies.begin; i < copies.end && !outcome_->is_cancelled(); ++i) {
    const auto [source, target] = segment.copies[i];
    if (values[source] == values[target]) continue;
    const int64_t bytes = layout.sizes[segment.buffers[source].bytes];
    for (int64_t done = 0; done < bytes && !outcome_->is_cancelled(); done += kBytesPerCopy) {
      const int64_t piece = std::min(bytes - done, kBytesPerCopy);
      run_->device.queue_copy(static_cast<char*>(values[target]) + done,
                              static_cast<const char*>(values[source]) + done, piece);
      run_->spend(piece / 8, seat);
    }
  }
}

void SegmentFrame::launch(Index index, int seat) {
  Run& run = *run_;
  const Launch& site = segment.launches[index];
  if (site.copies.begin != site.copies.end) copy(site.copies, seat);
  const Split& split = layout.splits[index];
  if (split.tasks <= 0) return;
  run.spend(split.cost + kCyclesPerLaunch, seat);
  if (outcome_->is_cancelled()) return;

  for (Index i = site.buffers.begin; i < site.buffers.end; ++i) {
    // Writing only what changed leaves the line in the other cores' caches from the last call.
    void* value = values[segment.launch_buffers[i]];
    if (launch_buffers_[i] != value) launch_buffers_[i] = value;
  }
  const Dispatch dispatch{
      .kernel = site.kernel,
      .buffers = launch_buffers_.data() + site.buffers.begin,
      .scalars = layout.scalars.data() + site.scalars.begin,
      .split = &split,
      .scratch = scratch_,
      .scratch_stride = layout.scratch_stride,
      .team = team_,
      .seat = seat,
      .outcome = outcome_,
      .site = site.site,
      .watch = {poll, this},
  };
  ++run.tally(seat).kernel_launches;
  if (seconds) [[unlikely]] {
    const auto begin = Clock::now();
    run.device.launch(dispatch);
    seconds[index] = std::chrono::duration<double>(Clock::now() - begin).count();
  } else if (run.tracks) [[unlikely]] {
    launch_and_record(dispatch, site);
  } else {
    run.device.launch(dispatch);
  }
}

void SegmentFrame::launch_and_record(Dispatch dispatch, const Launch& site) {
  dispatch.tracks = run_->tracks;
  const int64_t flops = site.work ? layout.sizes[site.work->flops] : 0;
  const int64_t bytes = site.work ? layout.sizes[site.work->bytes] : 0;
  const int64_t begin = profile::now();
  run_->device.launch(dispatch);
  run_->tracks[dispatch.seat].add_launch(site.site, begin, dispatch.split->shares, flops, bytes);
}

}  // namespace plait
