// One call of a program with control flow. It may enter the program many times, as `repeat` does.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/run.h"
#include "flow/frame.h"
#include "flow/program.h"
#include "super/run.h"

namespace plait::flow {

// The caller's side of the host actors. It is used only on the calling thread.
class Host {
 public:
  // Returns a tuple of results, or throws. It may take the arguments.
  virtual Held<> call(Index function, std::span<Value*> arguments, Heap& heap, Run& run) = 0;

 protected:
  ~Host() = default;
};

class Call {
 public:
  // Calls that are parts of one `repeat` share a budget, since values pass between them.
  explicit Call(Program& program, Budget* shared = nullptr);
  Call(const Call&) = delete;
  ~Call();

  // Takes the inputs, which the program must accept. Unless the run is cancelled, `results` then
  // has the outputs, and the caller may take them.
  void enter(std::span<Value*> inputs, Host& host) noexcept;
  std::span<Value*> results() { return workspace_->results; }

  // The caller's, for use outside `enter`.
  Seat& first_seat() { return *workspace_->seats[0]; }

  Program& program;

 private:
  IdlePool<Program::Workspace>::Loan workspace_;

 public:
  Run run;
  std::optional<Offload> offload;  // if the program has an accelerator

 private:
  // In call.cpp: which actor runs when, and on which thread.
  static void resume_actor(Job& job, int seat) noexcept;
  static void resume_segment(Job& job, int seat) noexcept;
  void work(Seat& seat) noexcept;
  void fire(Activation& activation, Seat& seat) noexcept;
  bool perform_and_record(Activation& activation, Seat& seat);
  void finish(Activation& activation, Seat& seat) noexcept;
  void notify(Activation& sender, Seat& seat) noexcept;
  void spend(int64_t cycles, Seat& seat);
  void offer_all(Seat& seat);
  void drop_results() noexcept;

  // Runs `action`, and fails `outcome` if it throws.
  template <typename Action>
  static void attempt(Outcome& outcome, Index site, Action action) noexcept {
    try {
      action();
    } catch (Failure failure) {
      if (failure.site == kNoSite) failure.site = site;
      outcome.fail(failure);
    } catch (...) {
      outcome.fail(std::current_exception(), site);
    }
  }

  // In actors.cpp: what each actor does. Those that return false finish later.
  bool perform(Activation& activation, Seat& seat);
  void open(const Function& function, std::span<Value* const> bound, std::span<Value*> arguments,
            const Frame::Link& link, Seat& seat);
  int64_t depth_of(const Function& callee, const Frame& caller) const;
  void call(Activation& activation, Seat& seat);
  void exit(Activation& activation, Seat& seat);
  bool run_segment(Activation& activation, Seat& seat);
  void end_segment(SegmentRun& segment, Seat& seat) noexcept;
  void use_accelerator(Activation& activation, Seat& seat);
  void run_super_kernel(Activation& activation, Seat& seat);
  bool call_host(Activation& activation, Seat& seat);

  // In host_calls.cpp.
  void call_host_from_kernel(Index function, const HostTable& table, super::Heap& objects);

  // In futures.cpp: calls that may run ahead of their turn.
  void spawn(Activation& activation, Held<Bundle> partial, Seat& seat);
  bool reclaim(Activation& await, Seat& seat) noexcept;
  static void run_ahead(Job& job, int seat) noexcept;
  void arrive(Activation& await, Seat& seat) noexcept;

  Host* host_ = nullptr;
  std::optional<Budget> budget_;
};

}  // namespace plait::flow
