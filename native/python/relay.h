// plait.runtime._core.Relay, which _core.pyi documents.
#pragma once

#include <cstdint>
#include <optional>

#include "flow/feed.h"
#include "python/without_gil.h"

namespace plait {

// Waits without the GIL, and answers signals. Returns false once the feed is closed.
bool await_room(flow::Feed& feed);

// Makes the calls of a jitted function's `repeat`, under one deadline.
class Relay {
 public:
  explicit Relay(std::optional<double> timeout);

  nanobind::object call(nanobind::handle step, nanobind::handle state, nanobind::tuple item);
  static void excuse(double seconds);
  int64_t steps() const { return steps_; }

 private:
  void check_time() const;

  Supervisor supervisor_;
  const std::optional<double> timeout_;
  int64_t steps_ = 0;
};

}  // namespace plait
