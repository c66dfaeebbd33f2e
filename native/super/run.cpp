// The services that a super-kernel calls.
//
// A service that fails does not return: it jumps out of all generated frames at once, which own
// nothing. So generated code tests no status, and its functions return only their results.
#include "super/run.h"

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/device.h"
#include "devices/devices.h"
#include "memory/pages.h"
#include "super/heap.h"
#include "super/sampler.h"
#include "super/sharing.h"
#include "super/spill.h"
#include "super/stack.h"

namespace plait::super {

// What generated code sees, in the order of `Cell` in kernels/regions/frame.py.
struct Services {
  int64_t fuel;  // cycles until the next poll
  const char* stack_limit;
  int64_t depth_left;
  void* const* buffers;
  int64_t* lengths;
  int64_t has_memory_limit;

  void (*call_host)(Services*, int64_t function, int64_t* table, int64_t arguments,
                    int64_t results, int64_t part);
  Object* (*allocate)(Services*, int64_t bytes, int64_t stride, int64_t references);
  Object* (*resize)(Services*, Object* object, int64_t bytes);
  void (*free)(Services*, Object* object);
  void (*move)(Services*, void* target, const void* source, int64_t bytes);
  void (*launch)(Services*, Kernel kernel, void* const* buffers, const int64_t* scalars,
                 int64_t tasks, int64_t cost, int64_t scratch, int64_t earlier_failures,
                 int64_t part, int64_t flops, int64_t bytes);
  void (*poll)(Services*, int64_t part);
  void (*deepen)(Services*, const char* stack_pointer, int64_t part);
  void (*fail)(Services*, int64_t status, int64_t first, int64_t second);
  void (*spill)(Services*, const char* data, int64_t bytes);
  int64_t (*keep_spilled)(Services*);
  void (*refuse_size)(Services*, int64_t size);
  void (*refuse_call)(Services*);
  void (*deliver)(Services*, int64_t position, Object* tensor, const void* data, int64_t bytes);
  Object* (*adopt)(Services*, int64_t position);
  void (*share)(Services*, const Trips* trips);

  // Stands for all memory that is not the heap's. Its count never comes near 1.
  Object outsider{.count = int64_t{1} << 62};
};

namespace {

constexpr int64_t kCyclesPerPoll = 500'000;
// The first poll also offers the actors that wait behind this one to other threads.
constexpr int64_t kCyclesToFirstPoll = 30'000;
constexpr int64_t kCyclesPerService = 50;
// A loop is shared only if it has more work than this for each byte of its checkpoint.
constexpr double kCyclesPerSavedByte = 0.5;

// The state of one thread in a super-kernel. The trips of a shared loop run in helpers, which are
// runs of their own, each with its heap.
class Run : Services {
 public:
  Run(const SuperCall& call, int seat, bool is_helper)
      : Services{kCyclesToFirstPoll,
                 nullptr,
                 call.depth_left,
                 call.buffers,
                 call.lengths,
                 call.budget != nullptr,
                 serve<&Run::on_call_host>,
                 serve<&Run::on_allocate>,
                 serve<&Run::on_resize>,
                 serve<&Run::on_free>,
                 serve<&Run::on_move>,
                 serve<&Run::on_launch>,
                 serve<&Run::on_poll>,
                 serve<&Run::on_deepen>,
                 serve<&Run::on_fail>,
                 serve<&Run::on_spill>,
                 serve<&Run::on_keep_spilled>,
                 serve<&Run::on_refuse_size>,
                 serve<&Run::on_refuse_call>,
                 serve<&Run::on_deliver>,
                 serve<&Run::on_adopt>,
                 serve<&Run::on_share>},
        call_(call),
        seat_(seat) {
    if (call.is_recursive) stack_limit = stack_.emplace().limit();
    if (call.tracks && !is_helper) [[unlikely]] {
      sampler_.emplace();
      refuel(0);
    }
  }

  bool run() {
    stack_ ? stack_->run(enter, this) : enter(this);
    *call_.launches += launches_;
    if (failure_) call_.outcome->fail(*failure_);
    return !has_failed_;
  }

 private:
  static void enter(void* state) {
    auto& self = *static_cast<Run*>(state);
    if (setjmp(self.exit_) != 0) return;
    if (self.loop_) return self.loop_->trips.run(&self, self.attempt_.first, self.attempt_.last);
    // A super-kernel has no scratch, and finds its services in that place.
    KernelContext context{static_cast<Services*>(&self), {0, 0}, self.call_.outcome->cancel_flag()};
    self.call_.kernel(&context, self.call_.buffers, self.call_.scalars, 0, 1);
  }

  // The jump starts here, where no destructor is pending.
  template <auto method, typename Result, typename... Arguments>
  static Result serve(Services* services, Arguments... arguments) {
    auto& self = *static_cast<Run*>(services);
    try {
      return (self.*method)(arguments...);
    } catch (Failure failure) {
      failure.site = self.launch_;
      self.failure_ = failure;
    } catch (const std::bad_alloc&) {
      self.failure_ = {Failure::Kind::kOutOfMemory, {sizeof(Object), 0}, self.launch_};
    } catch (const Cancelled&) {
    }
    self.has_failed_ = true;
    std::longjmp(self.exit_, 1);
  }

  struct Cancelled {};

  void on_call_host(int64_t function, int64_t* cells, int64_t arguments, int64_t results,
                    int64_t part) {
    if (is_moot(this, call_.seat)) throw Cancelled{};
    try {
      const int64_t begin = sampler_ ? profile::now() : 0;
      call_.call_host(call_.state, call_.site, function, {cells, arguments, results}, heap_);
      if (sampler_) sampler_->skip(track().add_step(site_of(part), begin, true));
      return;
    } catch (const Failure&) {
      throw;
    } catch (...) {
      call_.outcome->fail(std::current_exception(), launch_);
    }
    throw Cancelled{};
  }

  Object* on_allocate(int64_t bytes, int64_t stride, int64_t references) {
    return heap_.allocate(bytes, stride, references);
  }

  Object* on_resize(Object* list, int64_t bytes) {
    spend(list->count > 1 ? bytes : 0);
    return heap_.resize(list, bytes);
  }

  void on_free(Object* object) { heap_.free(object); }

  void on_move(void* target, const void* source, int64_t bytes) {
    spend(bytes / 8);
    if (bytes > 0) std::memmove(target, source, bytes);
  }

  void on_launch(Kernel kernel, void* const* addresses, const int64_t* scalars, int64_t tasks,
                 int64_t cost, int64_t scratch, int64_t earlier_failures, int64_t part,
                 int64_t flops, int64_t bytes) {
    if (tasks <= 0) return;
    spend(cost);
    ++launches_;
    const Index site = sampler_ ? site_of(part) : launch_;
    const int64_t begin = sampler_ ? profile::now() : 0;
    const int threads =
        run_tasks(kernel, addresses, scalars, tasks, cost, scratch, earlier_failures, site);
    if (sampler_) sampler_->skip(track().add_launch(site, begin, threads, flops, bytes));
  }

  // Returns how many threads they were divided between.
  int run_tasks(Kernel kernel, void* const* addresses, const int64_t* scalars, int64_t tasks,
                int64_t cost, int64_t scratch, int64_t earlier_failures, Index site) {
    const bool is_slight = loop_ || split(tasks, cost, 2).shares == 1;
    Team* team = is_slight ? nullptr : call_.team(call_.state);
    const int width = team ? team->width() : 1;
    const int64_t stride = reserve_scratch(scratch, width);
    // The kernel numbers its own failures from 1, so they are renumbered on their way out.
    if (is_slight) {
      WatchedContext context(scratch_.data(), *call_.outcome, {is_moot, this}, seat_);
      const int32_t status = kernel(&context, addresses, scalars, 0, tasks);
      if (is_unwanted()) throw Cancelled{};
      if (status != 0) on_fail(earlier_failures + status, context.error[0], context.error[1]);
      return 1;
    }
    const Split shares = split(tasks, cost, width);
    Outcome outcome;
    cpu_device.launch({.kernel = kernel,
                       .buffers = addresses,
                       .scalars = scalars,
                       .split = &shares,
                       .scratch = scratch_.data(),
                       .scratch_stride = stride,
                       .team = team,
                       .seat = seat_,
                       .outcome = &outcome,
                       .site = site,
                       .watch = {is_moot, this},
                       .tracks = call_.tracks});
    if (call_.outcome->is_cancelled()) throw Cancelled{};
    if (const auto& failure = outcome.failure()) {
      on_fail(earlier_failures + failure->status, failure->numbers[0], failure->numbers[1]);
    }
    return shares.shares;
  }

  static bool is_moot(void* state, int seat) {
    Run& self = *static_cast<Run*>(state);
    self.call_.poll(self.call_.state, seat);
    return self.is_unwanted();
  }

  bool is_unwanted() {
    if (call_.outcome->is_cancelled()) return true;
    if (!loop_) return false;
    if (replayed_ ? attempt_.polls == replayed_->polls : loop_->is_moot(attempt_.first)) return true;
    ++attempt_.polls;
    return false;
  }

  // A failure in `Trips::run` jumps past this frame, so nothing in it has a destructor.
  void on_share(const Trips* trips) {
    int64_t done = 0;
    // With a limit on memory, the temporaries of several threads could fail the call.
    if (!loop_ && !call_.budget) {
      double cost = static_cast<double>(trips->cost);
      // Where only running the trips tells their work, the first ones are the sample.
      for (const int64_t before = spent(); trips->is_open && !pays(*trips, done, cost);) {
        const int64_t last = std::min(2 * done + 1, trips->blocks);
        trips->run(this, std::exchange(done, last), last);
        if (done == trips->blocks) return;
        const double each = static_cast<double>(spent() - before) / static_cast<double>(done);
        cost = each * static_cast<double>(trips->blocks - done);
      }
      if (pays(*trips, done, cost) && share(*trips, done, cost)) return on_poll(trips->part);
    }
    trips->run(this, done, trips->blocks);
  }

  static int shares_of(const Trips& trips, int64_t done, double cost, int width) {
    return split(trips.blocks - done, static_cast<int64_t>(std::min(cost, 1e18)), width).shares;
  }

  static bool pays(const Trips& trips, int64_t done, double cost) {
    const auto saved = static_cast<double>(Checkpoint::bytes_of(trips.extents()));
    return shares_of(trips, done, cost, 2) > 1 && cost >= kCyclesPerSavedByte * saved;
  }

  // Returns false if the blocks from `done` on are still to be run.
  bool share(const Trips& trips, int64_t done, double cost) {
    Team* team = call_.team(call_.state);
    if (!team || team->width() < 2) return false;
    helpers_.resize(team->width());
    const Checkpoint checkpoint(trips.extents(), *team, seat_);
    if (!checkpoint) return false;
    shared_since_ = sampler_ ? profile::now() : 0;
    const auto wait = [](void* state) noexcept { is_moot(state, static_cast<Run*>(state)->seat_); };
    SharedTrips loop(trips, done, help, wait, this);
    const std::optional<Failure> failure =
        loop.run(*team, seat_, shares_of(trips, done, cost, team->width()));
    for (auto& helper : helpers_) {
      if (helper) launches_ += std::exchange(helper->launches_, 0);
      if (failure) helper.reset();
    }
    if (sampler_) ++track().totals[site_of(trips.part)].count;
    if (is_unwanted()) throw Cancelled{};
    if (!failure) return true;
    if (const std::vector<Attempt> moot = loop.moot_attempts(); !moot.empty()) {
      checkpoint.undo([&] {
        for (const Attempt& attempt : moot) replay(loop, attempt);
      });
    }
    throw *failure;
  }

  // Repeats the writes of an attempt, which depend on no other's.
  void replay(SharedTrips& loop, const Attempt& attempt) const {
    Run twin(call_, seat_, true);
    twin.replayed_ = &attempt;
    twin.fuel = attempt.fuel;
    twin.attempt(loop, attempt.first, attempt.last);
  }

  void attempt(SharedTrips& loop, int64_t first, int64_t last) {
    loop_ = &loop;
    attempt_ = {first, last, fuel};
    stack_ ? stack_->run(enter, this) : enter(this);
  }

  static std::optional<Failure> help(void* state, SharedTrips& loop, int seat,
                                     Attempt& attempt) noexcept {
    auto& owner = *static_cast<Run*>(state);
    const int64_t last = std::exchange(attempt.last, attempt.first);  // until it has begun
    if (owner.is_unwanted()) return {};
    std::unique_ptr<Run>& helper = owner.helpers_[seat];
    try {
      if (!helper) helper = std::make_unique<Run>(owner.call_, seat, true);
    } catch (const Failure& failure) {  // there is no room for a stack
      return failure;
    } catch (const std::bad_alloc&) {
      return Failure{Failure::Kind::kOutOfMemory, {sizeof(Run), 0}};
    }
    const int64_t begin = owner.sampler_ ? profile::now() : 0;
    helper->attempt(loop, attempt.first, last);
    attempt = helper->attempt_;
    if (owner.sampler_ && seat != owner.seat_) {
      helper->track().add_help(owner.site_of(loop.trips.part), begin, owner.shared_since_);
    }
    return std::exchange(helper->failure_, {});
  }

  int64_t spent() const { return issued_ - fuel; }

  void refuel(int64_t cycles) {
    issued_ = spent() + cycles;
    fuel = cycles;
  }

  void on_poll(int64_t part) {
    const bool is_sampled = sampler_ && part > 0;
    refuel(is_sampled ? sampler_->sample(track(), site_of(part)) : kCyclesPerPoll);
    if (sampler_ && !is_sampled) refuel(0);  // so that the next part to spend any is seen
    if (is_moot(this, seat_)) throw Cancelled{};
  }

  profile::Track& track() const { return call_.tracks[seat_]; }
  Index site_of(int64_t part) const {
    return launch_ + static_cast<Index>(std::min<size_t>(part, call_.parts));
  }

  // A function calls this on entry, if either the fuel or the stack has run out.
  void on_deepen(const char* stack_pointer, int64_t part) {
    if (fuel < 0) on_poll(part);
    for (; stack_pointer < stack_limit; stack_limit = stack_->limit()) {
      if (!stack_->deepen()) on_refuse_call();
      heap_.count_overhead(Stack::kStep);
    }
  }

  void on_refuse_call() { throw Failure{Failure::Kind::kTooDeep}; }

  void on_fail(int64_t status, int64_t first, int64_t second) {
    throw Failure{Failure::Kind::kKernel, {first, second}, kNoSite, static_cast<int32_t>(status)};
  }

  void on_spill(const char* data, int64_t bytes) {
    if (bytes > 0) spilled_.append(data, bytes);
  }

  int64_t on_keep_spilled() { return plait::keep_spilled(std::move(spilled_)); }

  // A size that is not negative stands for one that overflowed.
  void on_refuse_size(int64_t size) {
    const auto kind = size < 0 ? Failure::Kind::kNegativeSize : Failure::Kind::kOverflow;
    throw Failure{kind, {size, 0}};
  }

  // An argument that nothing else holds can then be updated, or handed back, without a copy.
  Object* on_adopt(int64_t position) {
    Block* block = call_.blocks[position];
    return block ? heap_.adopt(*block) : &outsider;
  }

  void on_deliver(int64_t position, Object* tensor, const void* data, int64_t bytes) {
    if (tensor->count > 1) {
      --tensor->count;
      tensor = on_allocate(bytes, 0, 0);
      if (bytes > 0) std::memcpy(tensor->data, data, bytes);
    }
    call_.results[position] = heap_.take(tensor);
  }

  void spend(int64_t cycles) {
    fuel -= std::clamp(cycles, kCyclesPerService, kCyclesPerPoll);
    if (fuel < 0) on_poll(0);
  }

  // Returns the distance between the parts of two seats. A lone seat may have any number.
  int64_t reserve_scratch(int64_t bytes, int seats) {
    const size_t stride = round_up(bytes, kPage);
    int64_t total = 0;
    if (__builtin_mul_overflow(stride, seats, &total)) {
      throw Failure{Failure::Kind::kOutOfMemory, {bytes, 0}};
    }
    if (static_cast<size_t>(total) > scratch_.bytes()) {
      scratch_ = {};  // so that the two are not held at once
      scratch_ = heap_.new_block(total);
    }
    return seats > 1 ? stride : 0;
  }

  const SuperCall& call_;
  const int seat_;
  const uint32_t launch_ = call_.launch;
  Heap heap_{call_.budget};
  Block scratch_;
  std::optional<Stack> stack_;
  std::optional<Sampler> sampler_;
  std::string spilled_;
  int64_t issued_ = kCyclesToFirstPoll;  // all the fuel so far
  uint64_t launches_ = 0;
  int64_t shared_since_ = 0;
  std::vector<std::unique_ptr<Run>> helpers_;  // by seat
  SharedTrips* loop_ = nullptr;                // of a helper, with the blocks that it is at
  Attempt attempt_;
  const Attempt* replayed_ = nullptr;
  std::optional<Failure> failure_;
  bool has_failed_ = false;
  std::jmp_buf exit_;
};

}  // namespace
}  // namespace plait::super

namespace plait {

bool run_super_kernel(const SuperCall& call) noexcept {
  try {
    return super::Run(call, call.seat, false).run();
  } catch (Failure failure) {  // there is no room for a stack
    failure.site = call.launch;
    call.outcome->fail(failure);
  } catch (const std::bad_alloc&) {
    call.outcome->fail({Failure::Kind::kOutOfMemory, {sizeof(super::Object), 0}, call.launch});
  }
  return false;
}

}  // namespace plait
