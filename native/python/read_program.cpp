#include <limits>

#include "python/arrays.h"
#include "python/read_plan.h"

namespace plait {
namespace {

using flow::Form;
using flow::Role;

class ProgramReader {
 public:
  ProgramReader(nb::handle source, PlanTables& tables, flow::Program& program)
      : source_(source), tables_(tables), program_(program) {}

  void read() {
    program_.accelerator = tables_.setup.accelerator;
    program_.device_memory_limit = tables_.setup.device_memory_limit;
    for (size_t i = 0; i < tables_.arrays.size(); ++i) {
      const nb::handle array = tables_.arrays[i];
      program_.add_weight(parse_dtype(array.attr("dtype")), shape_of(as_array(array)),
                          tables_.weights[i].data);
    }
    program_.sizes = read_sizes(source_.attr("sizes"), length_of(source_, "inputs"));
    program_.guards = read_indices(source_.attr("guards"), program_.sizes.size(), "formula");
    program_.inputs = read_forms(source_.attr("inputs"), program_.sizes.size());
    for (nb::handle segment : source_.attr("segments")) {
      program_.segments.push_back(read_segment(segment, tables_));
      program_.segment_runs.emplace_back();
      program_.device_runs.emplace_back();
    }
    const nb::tuple functions(source_.attr("functions"));
    program_.functions.resize(functions.size());
    for (size_t i = 0; i < functions.size(); ++i) {
      read_function(functions[i], program_.functions[i]);
    }
    if (functions.empty() || program_.functions[0].parameters() != program_.inputs.size()) {
      reject("its first function must take its inputs");
    }
  }

 private:
  bool is(nb::handle part, const char* type) const {
    return nb::isinstance(part, module_.attr(type));
  }

  std::vector<Form> read_forms(nb::handle forms, size_t formulas) const {
    std::vector<Form> result;
    for (nb::handle form : forms) result.push_back(read_form(form, formulas));
    return result;
  }

  Form read_form(nb::handle form, size_t formulas) const {
    if (is(form, "ListForm")) {
      return {.kind = Form::Kind::kList, .parts = {read_form(form.attr("item"), formulas)}};
    }
    if (is(form, "OptionalForm")) {
      return {.kind = Form::Kind::kOptional, .parts = {read_form(form.attr("content"), formulas)}};
    }
    if (is(form, "TupleForm")) {
      return {.kind = Form::Kind::kTuple, .parts = read_forms(form.attr("items"), formulas)};
    }
    Form tensor{Form::Kind::kTensor, parse_dtype(form.attr("dtype"))};
    if (form.attr("shape").is_none()) return {Form::Kind::kUnranked, tensor.dtype};
    for (nb::handle length : form.attr("shape")) {
      tensor.shape.emplace_back();
      if (!length.is_none()) tensor.shape.back() = read_index(length, formulas, "formula");
    }
    if (tensor.shape.size() > kMaxAxes) reject("a form has more axes than NumPy allows");
    return tensor;
  }

  void read_function(nb::handle source, flow::Function& function) {
    const size_t slots =
        read_index(source.attr("slots"), std::numeric_limits<Index>::max(), "count");
    std::vector<flow::Value*> fetched(slots);
    const auto fetch = [&](const char* table, size_t count, const auto& value_at) {
      for (nb::handle item : source.attr(table)) {
        fetched[read_index(item.attr("slot"), slots, "slot")] =
            value_at(read_index(item.attr("position"), count, "position"));
      }
    };
    fetch("weights", program_.weights.size(), [&](Index i) { return program_.weights[i]; });
    fetch("functions", program_.functions.size(),
          [&](Index i) { return program_.partial_of(program_.functions[i]); });
    for (nb::handle actor : source.attr("actors")) {
      function.actors.push_back(read_actor(actor, slots));
    }
    std::vector<Arrow> arrows;
    for (nb::handle arrow : source.attr("control_arrows")) {
      arrows.push_back(read_arrow(arrow, function.actors.size()));
    }
    function.is_nested = nb::cast<bool>(source.attr("is_nested"));
    function.connect(fetched, std::move(arrows));
  }

  Role read_role(nb::handle actor) const {
    static constexpr std::pair<const char*, Role> kRoles[] = {
        {"EntranceActor", Role::kEntrance}, {"ExitActor", Role::kExit},
        {"SegmentActor", Role::kSegment},   {"SuperKernelActor", Role::kSuperKernel},
        {"SwitchActor", Role::kSwitch},     {"ValueActor", Role::kValue},
        {"HostActor", Role::kHost},         {"RaiseActor", Role::kRaise},
    };
    if (is(actor, "DeviceSegmentActor")) return Role::kDeviceSegment;
    if (is(actor, "CopyActor")) {
      return nb::cast<bool>(actor.attr("to_device")) ? Role::kCopyToDevice : Role::kCopyToHost;
    }
    static constexpr Role kGatherings[] = {Role::kPartial, Role::kCall, Role::kTailCall,
                                           Role::kSpawn, Role::kAwait};
    for (const auto& [type, role] : kRoles) {
      if (is(actor, type)) return role;
    }
    if (!is(actor, "GatherActor")) {
      reject(std::string(nb::repr(actor).c_str()) + " is not an actor");
    }
    return kGatherings[read_index(actor.attr("mode"), std::size(kGatherings), "mode")];
  }

  flow::Actor read_actor(nb::handle source, size_t slots) {
    flow::Actor actor{read_role(source), tables_.add_site(source),
                      read_indices(source.attr("inputs"), slots, "slot"),
                      read_indices(source.attr("outputs"), slots, "slot")};
    const size_t inputs = actor.input_slots.size();
    if (actor.role == Role::kSegment || actor.role == Role::kDeviceSegment) {
      actor.target = read_index(source.attr("segment"), program_.segments.size(), "segment");
      const Segment& segment = program_.segments[actor.target];
      if (inputs != segment.inputs.size() || actor.output_slots.size() != segment.outputs.size()) {
        reject("an actor does not have the ports of its segment");
      }
    }
    if (actor.role == Role::kValue) {
      actor.operation = read_enum(source.attr("operation"), flow::Operation::kFlatten, "operation");
      actor.target = read_index(source.attr("axis"), kMaxAxes, "axis");
    }
    if (actor.role == Role::kHost || actor.role == Role::kSuperKernel) {
      actor.arguments = read_index(source.attr("arguments"), inputs + 1, "count");
      actor.sizes = read_sizes(source.attr("sizes"), inputs);
      actor.results = read_forms(source.attr("results"), actor.sizes.size());
    }
    if (actor.role == Role::kHost) {
      actor.target = read_index(source.attr("host"), length_of(source_, "hosts"), "host");
      actor.is_collective = is(source, "CollectiveActor");
      actor.waits = actor.is_collective && nb::cast<bool>(source.attr("waits"));
    }
    if (actor.role == Role::kSuperKernel) {
      actor.kernel = tables_.kernel(source.attr("kernel"));
      actor.scalars = read_indices(source.attr("scalars"), actor.sizes.size(), "formula");
      for (nb::handle part : source.attr("parts")) tables_.add_site(part);  // they follow its own
      actor.parts = length_of(source, "parts");
      actor.hosts = read_indices(source.attr("hosts"), length_of(source_, "hosts"), "host");
      actor.is_recursive = nb::cast<bool>(source.attr("is_recursive"));
      for (const Form& result : actor.results) {
        if (result.kind != Form::Kind::kTensor) reject("a super-kernel gives only tensors");
      }
    }
    place(actor, source);
    return actor;
  }

  void place(flow::Actor& actor, nb::handle source) {
    using enum flow::Operation;
    const bool is_copy = actor.role == Role::kCopyToDevice || actor.role == Role::kCopyToHost;
    if (!program_.accelerator) {
      if (is_copy || actor.role == Role::kDeviceSegment) reject("it needs an accelerator");
      return;
    }
    const bool moves_elements =
        actor.operation == kOwn || actor.operation == kStack || actor.operation == kConcatenate;
    if (actor.role == Role::kValue && moves_elements) actor.role = Role::kPlacedValue;
    if (is_copy) actor.writes = nb::cast<bool>(source.attr("writes"));
    if (actor.role == Role::kDeviceSegment) {
      program_.device_runs[actor.target] = std::make_unique<flow::DeviceRun>(
          program_.segments[actor.target], program_.weights, *program_.accelerator);
    }
  }

  const nb::object module_ = nb::module_::import_("plait.runtime.flow");
  const nb::handle source_;
  PlanTables& tables_;
  flow::Program& program_;
};

}  // namespace

void read_program(nb::handle source, PlanTables& tables, flow::Program& program) {
  ProgramReader(source, tables, program).read();
}

}  // namespace plait
