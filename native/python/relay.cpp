#include "python/relay.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "python/errors.h"

namespace plait {
namespace {

namespace nb = nanobind;

constexpr std::chrono::milliseconds kLongestWait{20};  // between two looks for a signal
constexpr double kLongestTimeout = 1e9;  // in seconds; much more would overflow the clock

Clock::duration lasting(double seconds) {
  const std::chrono::duration<double> capped(std::min(seconds, kLongestTimeout));
  return std::chrono::duration_cast<Clock::duration>(capped);
}

}  // namespace

bool await_room(flow::Feed& feed) {
  for (bool has_room = !feed.is_full(); !has_room;) {
    Gil().without([&] { has_room = feed.wait_for_room(kLongestWait); });
    if (PyErr_CheckSignals() < 0) throw nb::python_error();
  }
  return !feed.is_closed();
}

Relay::Relay(std::optional<double> timeout) : timeout_(timeout) {
  if (timeout) supervisor_.deadline = Clock::now() + lasting(*timeout);
}

void Relay::excuse(double seconds) {
  Supervisor* supervisor = Supervisor::current;
  if (supervisor && supervisor->deadline) *supervisor->deadline += lasting(seconds);
}

nb::object Relay::call(nb::handle step, nb::handle state, nb::tuple item) {
  check_time();
  const nb::object arguments = nb::make_tuple(state) + item;
  nb::object result = nb::steal(supervisor_.call(step.ptr(), arguments.ptr()));
  if (result.is_valid()) {
    ++steps_;
    return result;
  }
  nb::python_error error;
  // That is all that a cancelled call raises.
  if (error.type().is(nb::module_::import_("plait.errors").attr("RunError"))) check_time();
  throw error;
}

void Relay::check_time() const {
  if (!supervisor_.deadline || Clock::now() <= *supervisor_.deadline) return;
  const Limits limits{.threads = 1, .depth = 0, .time = std::chrono::duration<double>(*timeout_)};
  raise_failure({Failure::Kind::kTimeout}, {}, limits);
}

}  // namespace plait
