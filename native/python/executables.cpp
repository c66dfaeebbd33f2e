#include "python/executables.h"

#include <stdexcept>
#include <utility>

#include "python/arrays.h"
#include "python/errors.h"
#include "python/mirrors.h"
#include "python/recording.h"
#include "python/values.h"

namespace plait {

BoundSegment::BoundSegment(nb::handle plan, const Setup& setup)
    : tables_(plan, setup), executable_(read_segment(plan, tables_), setup.device, setup.limits) {}

std::vector<double> BoundSegment::time_launches(nb::handle inputs) {
  std::vector<double> seconds(executable_.segment.launches.size());
  if (invoke(inputs, seconds.data()).is_none()) {
    throw std::invalid_argument("the plan does not accept these inputs");
  }
  return seconds;
}

nb::object BoundSegment::invoke(nb::handle inputs, double* seconds) {
  // A tuple keeps the arrays alive even if another thread empties the caller's list.
  const nb::tuple arrays(inputs);
  Call call(executable_);
  return read_arguments(arrays, call.arguments()) ? launch(call, seconds) : nb::none();
}

nb::object BoundSegment::run_borrowed(std::span<const Borrowed> inputs) {
  Call call(executable_);
  if (inputs.size() != call.arguments().size()) return nb::none();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!bind(i, inputs[i], call.arguments())) return nb::none();
  }
  return launch(call, nullptr);
}

nb::object BoundSegment::launch(Call& call, double* seconds) {
  Recorded recorded(tables_, call.shared());
  if (seconds) recorded.discard();
  try {
    if (!call.prepare()) {
      recorded.discard();
      return nb::none();
    }
  } catch (const Failure& failure) {
    raise_failure(failure, tables_.sites, executable_.limits);
  }
  Gil gil(DrawGate::current);
  gil.without([&] { call.run(gil.signals(), seconds); });
  raise_if_failed(call.outcome(), tables_.sites, executable_.limits);
  return take_outputs(call);
}

bool BoundSegment::read_arguments(const nb::tuple& arrays, std::span<Argument> arguments) const {
  if (arrays.size() != arguments.size()) return false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    PyArrayObject* array = as_array(PyTuple_GET_ITEM(arrays.ptr(), i));
    if (!array || !PyArray_ISCARRAY_RO(array)) return false;
    const auto dtype = dtype_of(PyArray_DESCR(array));
    if (!dtype || !bind(i, {*dtype, shape_of(array), PyArray_DATA(array)}, arguments)) return false;
  }
  return true;
}

bool BoundSegment::bind(size_t position, const Borrowed& input,
                        std::span<Argument> arguments) const {
  const Port& port = executable_.segment.inputs[position];
  arguments[position] = {input.data, input.shape.data()};
  return input.dtype == port.dtype && input.shape.size() == port.shape.size();
}

nb::list BoundSegment::take_outputs(Call& call) const {
  nb::list outputs;
  for (size_t i = 0; i < executable_.segment.outputs.size(); ++i) {
    int64_t shape[kMaxAxes];
    size_t rank = 0;
    const Port& port = executable_.segment.outputs[i];
    for (const Formula length : port.shape) shape[rank++] = call.size(length);
    outputs.append(adopt(call.take_output(i), port.dtype, {shape, rank}));
  }
  return outputs;
}

BoundProgram::BoundProgram(nb::handle plan, const Setup& setup, nb::tuple functions)
    : tables(plan, setup), hosts(std::move(functions)), program(setup.device, setup.limits) {
  if (hosts.size() != length_of(plan, "hosts")) reject("each host needs one function");
  read_program(plan, tables, program);
}

nb::object BoundProgram::run(nb::handle inputs) {
  flow::Call call(program);
  ValueReader reader(ValueReader::Mode::kBorrow, call.first_seat().heap);
  const auto values = reader.read_items(inputs);
  return values ? enter(call, *values, false) : nb::none();
}

nb::object BoundProgram::run_borrowed(std::span<const Borrowed> inputs, bool needs_elements) {
  flow::Call call(program);
  flow::Heap& heap = call.first_seat().heap;
  const auto values = heap.bundle(flow::Value::Kind::kTuple, inputs.size());
  for (const auto& [dtype, shape, data] : inputs) {
    auto tensor = heap.borrow(dtype, shape, data);
    ++values->size;
    values->items().back() = tensor.release();
  }
  return enter(call, *values, needs_elements);
}

nb::object BoundProgram::enter(flow::Call& call, flow::Bundle& inputs, bool needs_elements) {
  flow::Seat& seat = call.first_seat();
  if (!program.accepts(inputs.items(), seat.ruler)) return nb::none();
  std::vector<flow::Held<flow::Tensor>> lent;
  if (call.offload) lent = lend_mirrors(inputs.items(), *call.offload, seat.heap);
  if (needs_elements && !lent.empty()) return nb::none();  // a mirror could reach the user
  const Recorded recorded(tables, call.run);
  Gil gil(DrawGate::current);
  PythonHost host(*this, gil);
  gil.without([&] {
    call.run.listen_to(gil.signals());
    call.enter(inputs.items(), host);
    call.run.dismiss_team();
    if (!call.offload || call.run.outcome.is_cancelled()) return;
    if (lent.empty()) call.offload->to_host(call.results(), false, seat.heap);
  });
  raise_if_failed(call);
  if (lent.empty()) return to_python(call.results(), seat.heap);
  return to_mirrors(call.results(), *call.offload, seat.heap);
}

void BoundProgram::raise_if_failed(const flow::Call& call) const {
  plait::raise_if_failed(call.run.outcome, tables.sites, program.limits);
}

constinit thread_local PythonHost* PythonHost::calling_ = nullptr;

void PythonHost::poll_call() {
  if (!calling_) return;
  Run& run = *calling_->run_;
  calling_->gil_.without_again([&] { run.poll(0); });
  if (run.outcome.is_cancelled()) throw Failure{Failure::Kind::kInterrupted};
}

flow::Held<> PythonHost::call(Index function, std::span<flow::Value*> arguments, flow::Heap& heap,
                              Run& run) {
  run_ = &run;
  return gil_.with([&] {
    const nb::tuple objects(to_python(arguments, heap));
    PythonHost* const outer = std::exchange(calling_, this);
    const nb::object results =
        nb::steal(call_python(PyTuple_GET_ITEM(program_.hosts.ptr(), function), objects.ptr()));
    calling_ = outer;
    if (!results.is_valid()) throw nb::python_error();
    if (!PyTuple_Check(results.ptr()) && !PyList_Check(results.ptr())) {
      throw Failure{Failure::Kind::kNoSequence};
    }
    ValueReader reader(ValueReader::Mode::kCopy, heap);
    auto tuple = reader.read_items(results);
    if (!tuple) {
      throw Failure{Failure::Kind::kWrongResult, {static_cast<int64_t>(reader.refused), 0}};
    }
    return tuple;
  });
}

}  // namespace plait
