// The services that a super-kernel calls.
//
// A service that fails does not return: it jumps out of all generated frames at once, which own
// nothing. So generated code tests no status, and its functions return only their results.
#include "super/run.h"

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "core/device.h"
#include "devices/devices.h"
#include "memory/pages.h"
#include "super/heap.h"
#include "super/sampler.h"
#include "super/spill.h"
#include "super/stack.h"

namespace plait::super {
namespace {

constexpr int64_t kCyclesPerPoll = 500'000;
// The first poll also offers the actors that wait behind this one to other threads.
constexpr int64_t kCyclesToFirstPoll = 30'000;
constexpr int64_t kCyclesPerService = 50;

// What generated code sees, in the order of `Cell` in kernels/regions/frame.py.
struct Services {
  int64_t fuel;  // cycles until the next poll
  const char* stack_limit;
  int64_t depth_left;
  void* const* buffers;
  int64_t* lengths;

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

  // Stands for all memory that is not the heap's. Its count never comes near 1.
  Object outsider{.count = int64_t{1} << 62};
};

class Run : Services {
 public:
  explicit Run(const SuperCall& call)
      : Services{kCyclesToFirstPoll,
                 nullptr,
                 call.depth_left,
                 call.buffers,
                 call.lengths,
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
                 serve<&Run::on_adopt>},
        call_(call) {
    if (call.is_recursive) stack_limit = stack_.emplace().limit();
    if (call.tracks) [[unlikely]] {
      sampler_.emplace();
      fuel = 0;
    }
  }

  bool run() {
    stack_ ? stack_->run(enter, this) : enter(this);
    return !has_failed_;
  }

 private:
  static void enter(void* state) {
    auto& self = *static_cast<Run*>(state);
    if (setjmp(self.exit_) != 0) return;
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
      self.call_.outcome->fail(failure);
    } catch (const std::bad_alloc&) {
      self.call_.outcome->fail({Failure::Kind::kOutOfMemory, {sizeof(Object), 0}, self.launch_});
    } catch (const Cancelled&) {
    }
    self.has_failed_ = true;
    std::longjmp(self.exit_, 1);
  }

  struct Cancelled {};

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
    ++*call_.launches;
    const Index site = sampler_ ? site_of(part) : launch_;
    const int64_t begin = sampler_ ? profile::now() : 0;
    const int threads =
        run_tasks(kernel, addresses, scalars, tasks, cost, scratch, earlier_failures, site);
    if (sampler_) sampler_->skip(track().add_launch(site, begin, threads, flops, bytes));
  }

  // Returns how many threads they were divided between.
  int run_tasks(Kernel kernel, void* const* addresses, const int64_t* scalars, int64_t tasks,
                int64_t cost, int64_t scratch, int64_t earlier_failures, Index site) {
    const bool is_slight = split(tasks, cost, 2).shares == 1;
    Team* team = is_slight ? nullptr : call_.team(call_.state);
    const int width = team ? team->width() : 1;
    const int64_t stride = reserve_scratch(scratch, width);
    // The kernel numbers its own failures from 1, so they are renumbered on their way out.
    if (is_slight) {
      WatchedContext context(scratch_.data(), *call_.outcome, {is_moot, this}, call_.seat);
      const int32_t status = kernel(&context, addresses, scalars, 0, tasks);
      if (call_.outcome->is_cancelled()) throw Cancelled{};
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
                       .seat = call_.seat,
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
    const SuperCall& call = static_cast<Run*>(state)->call_;
    call.poll(call.state, seat);
    return call.outcome->is_cancelled();
  }

  void on_poll(int64_t part) {
    const bool is_sampled = sampler_ && part > 0;
    fuel = is_sampled ? sampler_->sample(track(), site_of(part)) : kCyclesPerPoll;
    if (sampler_ && !is_sampled) fuel = 0;  // so that the next part to spend any is seen
    if (is_moot(this, call_.seat)) throw Cancelled{};
  }

  profile::Track& track() const { return call_.tracks[call_.seat]; }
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
  const uint32_t launch_ = call_.launch;
  Heap heap_{call_.budget};
  Block scratch_;
  std::optional<Stack> stack_;
  std::optional<Sampler> sampler_;
  std::string spilled_;
  bool has_failed_ = false;
  std::jmp_buf exit_;
};

}  // namespace
}  // namespace plait::super

namespace plait {

bool run_super_kernel(const SuperCall& call) noexcept {
  try {
    return super::Run(call).run();
  } catch (Failure failure) {  // there is no room for a stack
    failure.site = call.launch;
    call.outcome->fail(failure);
  } catch (const std::bad_alloc&) {
    call.outcome->fail({Failure::Kind::kOutOfMemory, {sizeof(super::Object), 0}, call.launch});
  }
  return false;
}

}  // namespace plait
