#include "python/read_plan.h"

#include <stdexcept>
#include <utility>

#include "memory/pages.h"
#include "python/arrays.h"

namespace plait {
namespace {

int64_t integer(nb::handle number) {
  const int64_t value = PyLong_AsLongLong(number.ptr());
  if (value == -1 && PyErr_Occurred()) {
    PyErr_Clear();
    reject(std::string(nb::repr(number).c_str()) + " is not a 64-bit integer");
  }
  return value;
}

Weight read_weight(nb::handle weight, size_t position) {
  alignas(kAlignment) static char nothing;
  const std::string name = "weight " + std::to_string(position);
  PyArrayObject* array = as_array(weight);
  if (!array || !PyArray_IS_C_CONTIGUOUS(array)) reject(name + " is not a C-ordered array");
  if (PyArray_NBYTES(array) == 0) return {&nothing, 0};
  if (reinterpret_cast<uintptr_t>(PyArray_DATA(array)) % kAlignment != 0) {
    reject(name + " is not aligned to " + std::to_string(kAlignment) + " bytes");
  }
  return {PyArray_DATA(array), PyArray_NBYTES(array)};
}

template <typename T>
Index end_of(const std::vector<T>& table) {
  return static_cast<Index>(table.size());
}

// Each part is read after those that it refers to.
class SegmentReader {
 public:
  SegmentReader(nb::handle source, PlanTables& tables) : source_(source), tables_(tables) {}

  Segment read() {
    segment_.weights = tables_.weights.data();
    segment_.sizes = read_sizes(part("sizes"), input_count_);
    append_formulas(part("guards"), segment_.guards);
    append_formulas(part("slots"), segment_.slots);
    for (nb::handle item : part("buffers")) segment_.buffers.push_back(read_buffer(item));
    segment_.inputs = read_ports(part("inputs"));
    segment_.outputs = read_ports(part("outputs"));
    check_sizes();
    for (nb::handle actor : part("actors")) segment_.actors.push_back(read_actor(actor));
    segment_.connect(read_arrows());
    return std::move(segment_);
  }

 private:
  nb::object part(const char* name) const { return source_.attr(name); }
  Formula formula(nb::handle number) const {
    return read_index(number, segment_.sizes.size(), "formula");
  }
  Index buffer(nb::handle number) const {
    return read_index(number, segment_.buffers.size(), "buffer");
  }

  Span append_formulas(nb::handle numbers, std::vector<Formula>& table) const {
    const Index begin = end_of(table);
    for (nb::handle number : numbers) table.push_back(formula(number));
    return {begin, end_of(table)};
  }

  void check_sizes() {
    for (const auto [code, input, axis] : segment_.sizes) {
      if (code == SizeCode::kInput) {
        read_index(nb::int_(axis), segment_.inputs[input].shape.size(), "axis");
      } else if (code == SizeCode::kValue) {
        const Port& port = segment_.inputs[input];
        if (port.dtype != kInt64 || !port.shape.empty()) reject("a size is not an int64 scalar");
        segment_.value_inputs.push_back(static_cast<Index>(input));
      }
    }
  }

  Buffer read_buffer(nb::handle item) {
    const Home home = read_enum(item.attr("home"), Home::kReused, "home");
    const nb::object number = item.attr("index");
    Index place = 0;
    if (home == Home::kInput || home == Home::kReused) {
      place = read_index(number, input_count_, "input");
    }
    if (home == Home::kWeight) place = read_index(number, tables_.weights.size(), "weight");
    if (home == Home::kSlot) place = read_index(number, segment_.slots.size(), "slot");
    if (home >= Home::kOwned) segment_.owned_buffers.push_back(end_of(segment_.buffers));
    return {home, place, formula(item.attr("bytes"))};
  }

  std::vector<Port> read_ports(nb::handle items) const {
    std::vector<Port> ports;
    for (nb::handle item : items) {
      Port port{buffer(item.attr("buffer")), parse_dtype(item.attr("dtype")), {}};
      append_formulas(item.attr("shape"), port.shape);
      if (port.shape.size() > kMaxAxes) reject("a port has more axes than NumPy allows");
      ports.push_back(std::move(port));
    }
    return ports;
  }

  Launch read_launch(nb::handle launch) {
    const Index first_buffer = end_of(segment_.launch_buffers);
    for (nb::handle item : launch.attr("buffers")) segment_.launch_buffers.push_back(buffer(item));
    const Index first_copy = end_of(segment_.copies);
    for (nb::handle copy : launch.attr("copies")) {
      segment_.copies.push_back({buffer(copy.attr("source")), buffer(copy.attr("target"))});
    }
    std::optional<Work> work;
    if (const nb::object given = launch.attr("work"); !given.is_none()) {
      work = {formula(given.attr("flops")), formula(given.attr("bytes"))};
    }
    return {
        .kernel = tables_.kernel(launch.attr("kernel")),
        .buffers = {first_buffer, end_of(segment_.launch_buffers)},
        .scalars = append_formulas(launch.attr("scalars"), segment_.launch_scalars),
        .copies = {first_copy, end_of(segment_.copies)},
        .tasks = formula(launch.attr("tasks")),
        .cost = formula(launch.attr("cost")),
        .scratch = formula(launch.attr("scratch")),
        .site = tables_.add_site(launch),
        .work = work,
        .may_fail = length_of(launch, "failures") > 0,
    };
  }

  Check read_check(nb::handle check) {
    const nb::object numbers = check.attr("numbers");
    return {formula(check.attr("size")),
            {formula(numbers[0]), formula(numbers[1])},
            tables_.add_site(check)};
  }

  Actor read_actor(nb::handle actor) {
    const auto is = [&](const char* type) { return nb::isinstance(actor, module_.attr(type)); };
    if (is("DataSourceActor")) {
      for (nb::handle check : actor.attr("checks")) segment_.checks.push_back(read_check(check));
      return {ActorKind::kDataSource, {}};
    }
    if (is("OutputActor")) return {ActorKind::kOutput, {}};
    if (!is("KernelActor")) reject(std::string(nb::repr(actor).c_str()) + " is not an actor");
    const Index first = end_of(segment_.launches);
    for (nb::handle item : actor.attr("launches")) segment_.launches.push_back(read_launch(item));
    return {ActorKind::kKernel, {first, end_of(segment_.launches)}};
  }

  std::vector<Arrow> read_arrows() const {
    std::vector<Arrow> arrows;
    const size_t actors = segment_.actors.size();
    for (nb::handle arrow : part("data_arrows")) {
      buffer(arrow.attr("buffer"));
      arrows.push_back(read_arrow(arrow, actors));
    }
    for (nb::handle arrow : part("control_arrows")) arrows.push_back(read_arrow(arrow, actors));
    return arrows;
  }

  const nb::object module_ = nb::module_::import_("plait.runtime.plan");
  const nb::handle source_;
  PlanTables& tables_;
  const size_t input_count_ = nb::len(part("inputs"));
  Segment segment_;
};

}  // namespace

void reject(const std::string& problem) { throw std::invalid_argument("invalid plan: " + problem); }

Index read_index(nb::handle number, size_t count, const char* what) {
  const int64_t value = integer(number);
  if (value < 0 || static_cast<size_t>(value) >= count) {
    reject(std::string(what) + " " + std::to_string(value) + " is out of range; there are " +
           std::to_string(count));
  }
  return static_cast<Index>(value);
}

std::vector<Index> read_indices(nb::handle numbers, size_t count, const char* what) {
  std::vector<Index> indices;
  for (nb::handle number : numbers) indices.push_back(read_index(number, count, what));
  return indices;
}

std::vector<SizeStep> read_sizes(nb::handle steps, size_t inputs) {
  std::vector<SizeStep> sizes;
  for (nb::handle step : steps) {
    const SizeCode code = read_enum(step.attr("code"), SizeCode::kValue, "size code");
    const nb::object a = step.attr("a");
    const nb::object b = step.attr("b");
    if (code == SizeCode::kConstant) {
      sizes.push_back({code, integer(a), 0});
    } else if (code == SizeCode::kInput || code == SizeCode::kValue) {
      sizes.push_back({code, read_index(a, inputs, "input"), read_index(b, kMaxAxes, "axis")});
    } else {
      const size_t earlier = sizes.size();
      sizes.push_back({code, read_index(a, earlier, "formula"), read_index(b, earlier, "formula")});
    }
  }
  return sizes;
}

Arrow read_arrow(nb::handle arrow, size_t actors) {
  return {read_index(arrow.attr("source"), actors, "actor"),
          read_index(arrow.attr("target"), actors, "actor")};
}

PlanTables::PlanTables(nb::handle plan, const Setup& how) : setup(how) {
  add_site(plan);
  if (setup.entries.size() != length_of(plan, "kernels")) {
    reject("each kernel needs one entry point");
  }
  for (nb::handle weight : plan.attr("weights")) {
    weights.push_back(read_weight(weight, weights.size()));
    arrays.push_back(nb::borrow(weight));
  }
}

Kernel PlanTables::kernel(nb::handle position) const {
  const uintptr_t entry = setup.entries[read_index(position, setup.entries.size(), "kernel")];
  if (entry == 0) reject("a kernel's entry point is null");
  return reinterpret_cast<Kernel>(entry);
}

Index PlanTables::add_site(nb::handle part) {
  sites.push_back(nb::borrow(part));
  return end_of(sites) - 1;
}

Segment read_segment(nb::handle source, PlanTables& tables) {
  return SegmentReader(source, tables).read();
}

}  // namespace plait
