// What each actor of a function does. src/plait/runtime/flow.py describes them.
#include <algorithm>
#include <chrono>
#include <utility>

#include "flow/call.h"
#include "super/run.h"

namespace plait::flow {
namespace {

constexpr int64_t kCyclesPerNanosecond = 3;
constexpr int64_t kCyclesPerSuperKernel = 100'000;  // it may do about this much and never poll
constexpr int64_t kCyclesPerDeviceActor = 100'000;  // it may wait for the device
constexpr double kLongestSpell = 1e9;  // in cycles; more work than this is counted as no more

size_t chosen(Value* selector, size_t choices) {
  const Tensor& tensor = as_tensor(selector);
  return resolve(tensor.is_scalar_of(kBool) ? *tensor.data != 0 : as_integer(selector), choices);
}

Held<Bundle> bind(Activation& activation, Heap& heap) {
  const auto inputs = activation.inputs();
  Bundle& partial = as_bundle(inputs[0], Value::Kind::kPartial);
  auto longer = join(Value::Kind::kPartial, &partial, inputs.subspan(1), heap);
  longer->function = partial.function;
  return longer;
}

void unpack(Activation& activation, Heap& heap) {
  Value* value = activation.inputs()[0];
  Bundle* list = if_bundle(value, Value::Kind::kList);
  const auto items = (list ? *list : as_bundle(value, Value::Kind::kTuple)).items();
  expect(items.size() == activation.actor->arrows.size());
  for (size_t i = 0; i < items.size(); ++i) activation.send(i, heap.hold(retain(items[i])));
}

[[noreturn]] void fail_with(std::span<Value*> numbers) {
  Failure failure{.kind = Failure::Kind::kKernel, .status = 1};
  std::ranges::transform(numbers, failure.numbers, as_integer);
  throw failure;
}

// Roughly the cycles that it took to make, if it is a copy.
int64_t bulk(Value* value, Value* source) {
  if (!value || value == source) return 0;
  const Tensor* tensor = if_tensor(value);
  return tensor ? tensor->bytes / 8 : static_cast<int64_t>(static_cast<Bundle*>(value)->size);
}

}  // namespace

bool Call::perform(Activation& activation, Seat& seat) {
  const Actor& actor = *activation.actor;
  const auto inputs = activation.inputs();
  switch (actor.role) {
    case Role::kSwitch:
      activation.send(0, seat.heap.take(inputs[1 + chosen(inputs[0], inputs.size() - 1)]));
      return true;
    case Role::kPartial:
      activation.send(0, bind(activation, seat.heap));
      return true;
    case Role::kSpawn:
      spawn(activation, bind(activation, seat.heap), seat);
      return true;
    case Role::kValue:
      if (actor.operation == Operation::kUnpack) {
        unpack(activation, seat.heap);
      } else {
        Value* source = inputs.empty() ? nullptr : inputs[0];
        Held<> result = evaluate(actor.operation, actor.target, inputs, seat.heap);
        spend(bulk(result.get(), source), seat);
        activation.send(0, std::move(result));
      }
      return true;
    case Role::kRaise:
      fail_with(inputs);
    case Role::kSegment:
      return run_segment(activation, seat);
    case Role::kDeviceSegment:
    case Role::kCopyToDevice:
    case Role::kCopyToHost:
    case Role::kPlacedValue:
      use_accelerator(activation, seat);
      return true;
    case Role::kSuperKernel:
      if (!actor.hosts.empty() && seat.number != 0) {
        run.team()->push_to_caller(activation);
        return false;
      }
      run_super_kernel(activation, seat);
      return true;
    case Role::kHost:
      return call_host(activation, seat);
    case Role::kCall:
    case Role::kTailCall:
    case Role::kAwait:
      call(activation, seat);
      return false;
    default:
      exit(activation, seat);
      return true;
  }
}

// The entrance actor. If it throws, it has taken nothing.
void Call::open(const Function& function, std::span<Value* const> bound,
                std::span<Value*> arguments, const Frame::Link& link, Seat& seat) {
  expect(bound.size() + arguments.size() == function.parameters());
  Activation& entrance = Frame::open(function, *this, link, resume_actor, seat.heap).activation(0);
  size_t parameter = 0;
  for (Value* value : bound) entrance.send(parameter++, seat.heap.hold(retain(value)));
  for (Value*& value : arguments) entrance.send(parameter++, seat.heap.take(value));
  notify(entrance, seat);
}

int64_t Call::depth_of(const Function& callee, const Frame& caller) const {
  const int64_t depth = caller.depth + callee.is_nested;
  if (depth > program.limits.depth) throw Failure{Failure::Kind::kTooDeep};
  return depth;
}

// A tail call passes on the branch id that its own frame got, and so that frame can close.
void Call::call(Activation& activation, Seat& seat) {
  const auto inputs = activation.inputs();
  Bundle& partial = as_bundle(inputs[0], Value::Kind::kPartial);
  Frame& frame = *activation.frame;
  const int64_t depth = depth_of(*partial.function, frame);
  const bool is_tail = activation.actor->role == Role::kTailCall;
  const Frame::Link link{is_tail ? frame.caller : &activation, depth, frame.outcome};
  open(*partial.function, partial.items(), inputs.subspan(1), link, seat);
  ++run.tally(seat.number).actor_messages;
  seat.heap.release(&partial);
  if (is_tail) frame.close(seat.heap);
}

void Call::exit(Activation& activation, Seat& seat) {
  const auto inputs = activation.inputs();
  ++run.tally(seat.number).actor_messages;
  if (const Activation* caller = activation.frame->caller) {
    expect(inputs.size() == caller->actor->arrows.size());
    for (size_t i = 0; i < inputs.size(); ++i) caller->send(i, seat.heap.take(inputs[i]));
  } else {
    workspace_->results.assign(inputs.begin(), inputs.end());
    std::ranges::fill(inputs, nullptr);
  }
}

bool Call::run_segment(Activation& activation, Seat& seat) {
  const Index index = activation.actor->target;
  auto loan = std::move(seat.segment_runs[index]);
  if (!loan) loan = program.segment_runs[index].borrow(program.segments[index], program.weights);
  SegmentRun& segment = *loan.release();  // `end_segment` takes it back, on whichever thread
  segment.run = resume_segment;
  bool is_ready = false;
  attempt(activation.frame->outcome, activation.actor->site, [&] {
    segment.prepare(activation, run, seat.heap);
    if (segment.layout().narrow_cost >= kSmallestStolenActor) offer_all(seat);
    spend(static_cast<int64_t>(std::min(segment.layout().narrow_cost, kLongestSpell)), seat);
    is_ready = true;
  });
  if (is_ready && !segment.start(seat.number)) return false;
  end_segment(segment, seat);
  return true;
}

void Call::end_segment(SegmentRun& segment, Seat& seat) noexcept {
  const Actor& actor = *segment.activation().actor;
  if (Outcome& outcome = segment.activation().frame->outcome; !outcome.is_cancelled()) {
    attempt(outcome, actor.site, [&] { segment.send_outputs(seat.heap); });
  }
  segment.clear(seat.heap);
  seat.segment_runs[actor.target] = {&segment, {&program.segment_runs[actor.target]}};
}

void Call::use_accelerator(Activation& activation, Seat& seat) {
  const Actor& actor = *activation.actor;
  const auto inputs = activation.inputs();
  run.spend(kCyclesPerDeviceActor, seat.number);
  if (actor.role == Role::kDeviceSegment) {
    program.device_runs[actor.target]->run(activation, *offload, run, seat.number, seat.heap);
    return;
  }
  if (actor.role == Role::kPlacedValue) {
    activation.send(0, offload->evaluate(actor.operation, actor.target, inputs, seat.heap));
    return;
  }
  if (actor.role == Role::kCopyToDevice) {
    offload->to_device(inputs);
  } else {
    offload->to_host(inputs, actor.writes, seat.heap);
  }
  for (size_t i = 0; i < inputs.size(); ++i) activation.send(i, seat.heap.take(inputs[i]));
}

void Call::run_super_kernel(Activation& activation, Seat& seat) {
  const Actor& actor = *activation.actor;
  const auto inputs = activation.inputs();
  expect(seat.ruler.measure(actor.sizes, inputs));
  seat.ruler.sizes.throw_on_overflow();
  seat.buffers.clear();
  seat.spare_blocks.clear();
  for (Value* input : inputs.first(actor.arguments)) {
    Tensor& tensor = as_tensor(input);
    const bool is_spare = tensor.has_one_holder() && tensor.storage == Tensor::Storage::kBlock;
    seat.buffers.push_back(tensor.data);
    seat.spare_blocks.push_back(is_spare ? &tensor.block() : nullptr);
  }
  seat.numbers.clear();  // the scalars, and then the shapes of the results
  for (const Formula scalar : actor.scalars) seat.numbers.push_back(seat.ruler.sizes[scalar]);
  for (const Form& result : actor.results) {
    seat.numbers.resize(seat.numbers.size() + result.shape.size());
  }
  int64_t* lengths = seat.numbers.data() + actor.scalars.size();
  seat.blocks.resize(actor.results.size());

  // Its cost is not known, so it is timed if other actors are waiting.
  const bool is_timed = run.width > 1 && !seat.ready.empty();
  const auto start = is_timed ? Clock::now() : Clock::time_point();
  uint64_t& launches = ++run.tally(seat.number).kernel_launches;
  const bool has_results = plait::run_super_kernel({
      .kernel = actor.kernel,
      .buffers = seat.buffers.data(),
      .blocks = seat.spare_blocks.data(),
      .scalars = seat.numbers.data(),
      .seat = seat.number,
      .outcome = &activation.frame->outcome,
      .budget = seat.heap.budget,
      .launch = actor.site,
      .depth_left = program.limits.depth - activation.frame->depth,
      .is_recursive = actor.is_recursive,
      .state = this,
      .team =
          [](void* state) {
            Run& shared = static_cast<Call*>(state)->run;
            if (shared.width > 1) attempt(shared.outcome, kNoSite, [&] { shared.need_team(); });
            return shared.team();
          },
      .poll =
          [](void* state, int number) {
            auto& self = *static_cast<Call*>(state);
            Seat& own = *self.workspace_->seats[number];
            attempt(self.run.outcome, kNoSite, [&] { self.offer_all(own); });
            self.run.poll(number);
          },
      .call_host =
          [](void* state, const void* site, int64_t function, const HostTable& table,
             super::Heap& heap) {
            const Index host = static_cast<const Actor*>(site)->hosts.at(function);
            static_cast<Call*>(state)->call_host_from_kernel(host, table, heap);
          },
      .site = &actor,
      .results = seat.blocks.data(),
      .lengths = lengths,
      .launches = &launches,
      .tracks = run.tracks,
      .parts = actor.parts,
  });
  attempt(activation.frame->outcome, actor.site, [&] {
    for (size_t i = 0; i < actor.results.size() && has_results; ++i) {
      const Form& form = actor.results[i];
      const std::span shape(std::exchange(lengths, lengths + form.shape.size()), form.shape.size());
      activation.send(i, seat.heap.adopt(form.dtype, shape, std::move(seat.blocks[i])));
    }
  });
  seat.blocks.clear();
  run.spend(kCyclesPerSuperKernel, seat.number);
  if (!is_timed) return;
  spend((Clock::now() - start) / std::chrono::nanoseconds(1) * kCyclesPerNanosecond, seat);
}

bool Call::call_host(Activation& activation, Seat& seat) {
  if (seat.number != 0) {
    run.team()->push_to_caller(activation);
    return false;
  }
  offer_all(seat);
  const Actor& actor = *activation.actor;
  expect(seat.ruler.measure(actor.sizes, activation.inputs()));
  seat.ruler.sizes.throw_on_overflow();
  run.tally(0).host_calls += !actor.is_collective;
  const Held<> tuple =
      host_->call(actor.target, activation.inputs().first(actor.arguments), seat.heap, run);
  if (seat.heap.budget) seat.heap.budget->forget_given();
  const auto results = as_bundle(tuple.get(), Value::Kind::kTuple).items();
  if (results.size() != actor.results.size()) {
    throw Failure{Failure::Kind::kWrongCount, {std::ssize(results), std::ssize(actor.results)}};
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!has_form(results[i], actor.results[i], seat.ruler.sizes)) {
      throw Failure{Failure::Kind::kWrongResult, {static_cast<int64_t>(i), 0}};
    }
    activation.send(i, seat.heap.take(results[i]));
  }
  run.poll(0);
  return true;
}

}  // namespace plait::flow
