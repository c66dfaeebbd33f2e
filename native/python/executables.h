// The classes of plait.runtime._core that run plans. _core.pyi documents them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "core/call.h"
#include "core/executable.h"
#include "flow/call.h"
#include "flow/program.h"
#include "python/read_plan.h"
#include "python/without_gil.h"

namespace plait {

// A tensor in memory that the caller keeps for the length of a call.
struct Borrowed {
  DType dtype;
  std::span<const int64_t> shape;
  void* data;
};

class BoundSegment {
 public:
  BoundSegment(nb::handle plan, const Setup& setup);

  nb::object run(nb::handle inputs) { return invoke(inputs, nullptr); }
  nb::object run_borrowed(std::span<const Borrowed> inputs);
  std::vector<double> time_launches(nb::handle inputs);

 private:
  nb::object invoke(nb::handle inputs, double* seconds);
  nb::object launch(Call& call, double* seconds);
  bool read_arguments(const nb::tuple& arrays, std::span<Argument> arguments) const;
  bool bind(size_t position, const Borrowed& input, std::span<Argument> arguments) const;
  nb::list take_outputs(Call& call) const;

  PlanTables tables_;
  Executable executable_;
};

class BoundProgram {
 public:
  BoundProgram(nb::handle plan, const Setup& setup, nb::tuple functions);

  // If an input is a mirror, so are the outputs, unless the caller needs their elements.
  nb::object run(nb::handle inputs);
  nb::object run_borrowed(std::span<const Borrowed> inputs, bool needs_elements);
  void raise_if_failed(const flow::Call& call) const;

  PlanTables tables;
  const nb::tuple hosts;
  flow::Program program;

 private:
  nb::object enter(flow::Call& call, flow::Bundle& inputs, bool needs_elements);
};

// Calls a program's Python functions, from within `gil.without`.
class PythonHost final : public flow::Host {
 public:
  PythonHost(const BoundProgram& program, Gil& gil) : program_(program), gil_(gil) {}

  flow::Held<> call(Index function, std::span<flow::Value*> arguments, flow::Heap& heap,
                    Run& run) override;

  // For a Python function that waits: polls the call that it serves, and throws if that has failed.
  static void poll_call();

 private:
  static constinit thread_local PythonHost* calling_;  // the innermost that is inside `call`

  const BoundProgram& program_;
  Gil& gil_;
  Run* run_ = nullptr;
};

}  // namespace plait
