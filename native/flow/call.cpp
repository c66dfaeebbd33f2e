// Which actor of a function runs when, and on which thread.
//
// The last sender's thread keeps a ready actor on a stack of its own, so a program runs depth first
// and in the plan's order, with no lock. A thread offers actors to its team only where that is sure
// to pay: before long work, or when one has waited for a whole beat. It offers the oldest, which in
// a recursion has the most work behind it.
//
// After a failure the messages still flow, but actors only release their inputs. So every frame
// closes in the usual way, and every value is freed.
//
// Once a thread has sent an actor's last message, another may close the frame. So it touches a
// frame only while it holds an actor that has yet to finish.
#include "flow/call.h"

#include <utility>

namespace plait::flow {
namespace {

constexpr int64_t kCyclesPerActor = 100;
constexpr int64_t kCyclesPerBeat = 50'000;

}  // namespace

Call::Call(Program& source, Budget* shared)
    : program(source),
      workspace_(source.workspaces.borrow()),
      run(source.device, source.limits, workspace_->tallies) {
  auto& seats = workspace_->seats;
  for (int seat = static_cast<int>(seats.size()); seat < run.width; ++seat) {
    seats.push_back(std::make_unique<Seat>(seat, program.device, program.segments.size()));
  }
  if (program.accelerator) offload.emplace(*program.accelerator, program.device_memory_limit);
  if (program.limits.memory == kNoMemoryLimit) return;
  Budget* budget = shared ? shared : &budget_.emplace(program.limits.memory);
  for (const auto& seat : seats) seat->heap.budget = budget;
}

Call::~Call() {
  drop_results();
  for (const auto& seat : std::span(workspace_->seats).first(run.seats_used())) seat->heap.flush();
  program.device.record_demand(0);  // lets the demands of earlier calls age
}

void Call::drop_results() noexcept {
  for (Value* result : results()) first_seat().heap.release(result);
  workspace_->results.clear();
}

void Call::enter(std::span<Value*> inputs, Host& host) noexcept {
  host_ = &host;
  drop_results();
  attempt(run.outcome, kNoSite, [&] {
    if (offload) offload->admit(inputs);
    open(program.functions[0], {}, inputs, {nullptr, 0, run.outcome}, first_seat());
  });
  work(first_seat());
  run.drain();
  if (offload) offload->finish(run.outcome, first_seat().heap);
}

void Call::resume_actor(Job& job, int seat) noexcept {
  auto& activation = static_cast<Activation&>(job);
  Call& self = activation.frame->call;
  Seat& own = *self.workspace_->seats[seat];
  self.fire(activation, own);
  self.work(own);
}

void Call::resume_segment(Job& job, int seat) noexcept {
  auto& segment = static_cast<SegmentRun&>(job);
  Activation& activation = segment.activation();
  Call& self = activation.frame->call;
  Seat& own = *self.workspace_->seats[seat];
  self.end_segment(segment, own);
  self.finish(activation, own);
  self.work(own);
}

void Call::work(Seat& seat) noexcept {
  while (Job* job = seat.ready.pop_front()) fire(static_cast<Activation&>(*job), seat);
}

void Call::fire(Activation& activation, Seat& seat) noexcept {
  if (activation.actor->role == Role::kAwait && !reclaim(activation, seat)) return;
  bool is_done = true;
  if (Outcome& outcome = activation.frame->outcome; !outcome.is_cancelled()) {
    attempt(outcome, activation.actor->site, [&] {
      spend(kCyclesPerActor, seat);
      is_done = run.tracks ? perform_and_record(activation, seat) : perform(activation, seat);
    });
  }
  if (is_done) finish(activation, seat);
}

[[gnu::cold]] bool Call::perform_and_record(Activation& activation, Seat& seat) {
  const Actor& actor = *activation.actor;  // the activation may be gone afterwards
  const bool is_host = actor.role == Role::kHost || !actor.hosts.empty();
  const int64_t begin = profile::now();
  const bool is_done = perform(activation, seat);
  if (is_done || !is_host) {  // or it has only been passed to the caller's thread
    const bool is_traced = is_host || actor.role == Role::kSuperKernel;
    run.tracks[seat.number].add_step(actor.site, begin, is_traced);
  }
  return is_done;
}

// The inputs go first, so that a receiver finds itself the only holder of what it may overwrite.
void Call::finish(Activation& activation, Seat& seat) noexcept {
  for (Value* input : activation.inputs()) seat.heap.release(input);
  if (!activation.actor->receivers.empty()) return notify(activation, seat);
  Activation* caller = activation.frame->caller;
  const Outcome* outcome = &activation.frame->outcome;
  activation.frame->close(seat.heap);
  if (!caller) return;
  const bool ran_ahead = outcome != &caller->frame->outcome;
  ran_ahead ? arrive(*caller, seat) : notify(*caller, seat);
}

void Call::notify(Activation& sender, Seat& seat) noexcept {
  const Actor& actor = *sender.actor;
  Frame& frame = *sender.frame;
  run.tally(seat.number).actor_messages += actor.messages;
  for (const Index index : actor.receivers) {
    Activation& receiver = frame.activation(index);
    // Each sender releases its writes, and the last one acquires them all.
    if (const Index pending = receiver.pending.load(std::memory_order_acquire); pending > 1) {
      if (!run.team()) {
        receiver.pending.store(pending - 1, std::memory_order_relaxed);
        continue;
      }
      if (receiver.pending.fetch_sub(1, std::memory_order_acq_rel) > 1) continue;
    }
    receiver.ready_since = seat.beat;
    if (receiver.actor->waits) [[unlikely]] {
      seat.ready.push_back(&receiver);
    } else {
      seat.ready.push_front(&receiver);
    }
  }
}

void Call::spend(int64_t cycles, Seat& seat) {
  if ((seat.cycles_since_beat += cycles) < kCyclesPerBeat) return;
  run.spend(std::exchange(seat.cycles_since_beat, 0), seat.number);
  const auto* oldest = static_cast<Activation*>(seat.ready.back());
  if (run.width > 1 && oldest && oldest->ready_since != seat.beat) {
    Team& team = run.need_team();
    team.push(seat.number, *seat.ready.pop_back());
  }
  ++seat.beat;
}

void Call::offer_all(Seat& seat) {
  if (run.width == 1 || seat.ready.empty()) return;
  Team& team = run.need_team();
  while (Job* job = seat.ready.pop_back()) team.push(seat.number, *job);
}

}  // namespace plait::flow
