#include "cuda/cudnn.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <utility>

namespace plait::cuda {
namespace {

using namespace cudnn;
using Sizes = std::span<const int64_t>;

constexpr int kDataTypes[] = {kHalf, kBrainFloat, kFloat, kDouble};  // by Element
constexpr int64_t kIds[] = {1, 2, 3};  // of the input, the weight and the output
constexpr uint64_t kWidestLoad = 16;

int64_t elements_in(Sizes shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string text_of(Sizes shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "[" : ", ") + std::to_string(size);
  return text + "]";
}

// Any of cuDNN's objects. It keeps alive those that it was made from.
class Descriptor {
 public:
  using Shared = std::shared_ptr<Descriptor>;

  Descriptor(const Api& api, int kind) : api_(api) { api.call(api.create_descriptor, kind, &raw_); }
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { api_.destroy_descriptor(raw_); }

  template <typename Value>
  void set(int attribute, int type, Value value) {
    api_.call(api_.set, raw_, attribute, type, 1, &value);
  }
  template <typename Value>
  void set_all(int attribute, int type, std::span<const Value> values) {
    api_.call(api_.set, raw_, attribute, type, std::ssize(values), values.data());
  }
  void set(int attribute, Sizes sizes) { set_all(attribute, kOfInt64, sizes); }
  void set(int attribute, Shared part) {
    set(attribute, kOfDescriptor, part->raw_);
    keep(std::move(part));
  }
  void keep(Shared part) { parts_.push_back(std::move(part)); }

  // Gives how many there are. With no room in `values`, it only counts.
  template <typename Value>
  size_t get(int attribute, int type, std::span<Value> values) const {
    int64_t count = 0;
    api_.call(api_.get, raw_, attribute, type, std::ssize(values), &count, values.data());
    return count;
  }

  void finalize() { api_.call(api_.finalize, raw_); }
  void* raw() const { return raw_; }

 private:
  const Api& api_;
  void* raw_ = nullptr;
  std::vector<Shared> parts_;
};

using Shared = Descriptor::Shared;

struct Geometry {
  explicit Geometry(Sizes scalars) {
    const size_t axes = scalars.size() / 6 - 1;
    for (size_t n = 0; n < 3; ++n) shapes[n] = scalars.subspan(n * (axes + 2), axes + 2);
    padding = scalars.last(3 * axes).first(axes);
    strides = scalars.last(2 * axes).first(axes);
    dilations = scalars.last(axes);
  }

  std::array<Sizes, 3> shapes;
  Sizes padding, strides, dilations;
};

class Convolution final : public Operation {
 public:
  Convolution(std::shared_ptr<Cudnn> library, const ConvolutionForm& form)
      : library_(std::move(library)), api_(library_->api), form_(form) {}

  void launch(const Invocation& call) const override {
    const Geometry geometry(call.scalars);
    void* const pointers[] = {call.buffers[form_.input], call.buffers[form_.weight],
                              call.buffers.back()};
    if (elements_in(geometry.shapes[0]) == 0) {  // every window lies in the padding
      const DriverApi& driver = library_->driver.api();
      return driver.call(driver.fill, address_of(pointers[2]), uint8_t{0},
                         elements_in(geometry.shapes[2]) * bytes_of(form_.element),
                         library_->driver.stream(Lane::kCompute));
    }
    Descriptor pack(api_, kPack);
    pack.set(kPackIds, kIds);
    pack.set_all<void*>(kPackPointers, kOfPointer, pointers);
    pack.set(kPackWorkspace, kOfPointer, call.scratch);
    pack.finalize();

    std::vector<int64_t> key(call.scalars.begin(), call.scalars.end());
    key.push_back(call.scratch_bytes);
    for (void* pointer : pointers) key.push_back(alignment_of(address_of(pointer), kWidestLoad));
    if (const auto found = plans_.find(key); found != plans_.end()) {
      return api_.call(api_.execute, library_->handle(), found->second->raw(), pack.raw());
    }
    plans_.emplace(key, run_first_fit(geometry, Sizes(key).last(3), pack, call.scratch_bytes));
  }

 private:
  // Runs the best engine that keeps our numerics and fits the workspace, and gives its plan. An
  // engine may decline as late as its first run.
  Shared run_first_fit(const Geometry& geometry, Sizes alignments, const Descriptor& pack,
                       int64_t workspace_bytes) const {
    const Shared graph = describe(geometry, alignments);
    std::string obstacle = "none is precise enough";
    for (const int mode : {kBestFirst, kLastResorts}) {
      for (const Shared& configuration : propose(graph, mode)) {
        if (!is_precise(*configuration)) continue;
        const Shared plan = make(kPlan);
        plan->set(kPlanHandle, kOfHandle, library_->handle());
        plan->set(kPlanConfiguration, configuration);
        if (const int status = api_.finalize(plan->raw())) {
          obstacle = api_.explain(status);
          continue;
        }
        int64_t needed = 0;
        plan->get(kPlanWorkspace, kOfInt64, std::span(&needed, 1));
        if (needed > workspace_bytes) {
          obstacle = "one needs a workspace of " + std::to_string(needed) + " bytes";
          continue;
        }
        const int status = api_.execute(library_->handle(), plan->raw(), pack.raw());
        if (!is_declined(api_.execute.symbol(), status)) return plan;
        obstacle = api_.explain(status);
      }
    }
    throw DeviceFault("cuDNN has no engine to convolve " + text_of(geometry.shapes[0]) + " with " +
                      text_of(geometry.shapes[1]) + ": " + obstacle);
  }

  Shared describe(const Geometry& geometry, Sizes alignments) const {
    const bool is_double = form_.element == Element::kFloat64;
    const Shared windows = make(kConvolution), forward = make(kForward), graph = make(kGraph);
    windows->set(kSumType, kOfDataType, is_double ? kDouble : kFloat);
    windows->set(kConvolutionMode, kOfConvolutionMode, kCrossCorrelation);
    windows->set(kSpatialAxes, kOfInt64, int64_t{std::ssize(geometry.strides)});
    windows->set(kPaddingBefore, geometry.padding);
    windows->set(kPaddingAfter, geometry.padding);
    windows->set(kDilations, geometry.dilations);
    windows->set(kWindowStrides, geometry.strides);
    windows->finalize();

    // The number of groups follows from the channels of the input and of the weight.
    constexpr int kRoles[] = {kForwardInput, kForwardWeight, kForwardOutput};
    for (size_t n = 0; n < 3; ++n) {
      forward->set(kRoles[n], tensor(geometry.shapes[n], kIds[n], alignments[n]));
    }
    forward->set(kForwardConvolution, windows);
    for (const auto& [factor, value] : {std::pair(kForwardAlpha, 1.f), {kForwardBeta, 0.f}}) {
      if (is_double) forward->set(factor, kOfDouble, double{value});
      if (!is_double) forward->set(factor, kOfFloat, value);
    }
    forward->finalize();

    graph->set(kGraphOperations, forward);
    graph->set(kGraphHandle, kOfHandle, library_->handle());
    graph->finalize();
    return graph;
  }

  Shared tensor(Sizes shape, int64_t id, int64_t alignment) const {
    std::vector<int64_t> strides(shape.size());
    int64_t stride = 1;
    const auto lay = [&](size_t axis) {
      strides[axis] = std::exchange(stride, stride * shape[axis]);
    };
    if (form_.has_channels_last) lay(1);
    for (size_t axis = shape.size() - 1; axis >= 2; --axis) lay(axis);
    if (!form_.has_channels_last) lay(1);
    lay(0);

    const Shared made = make(kTensor);
    made->set(kTensorType, kOfDataType, kDataTypes[static_cast<size_t>(form_.element)]);
    made->set(kTensorShape, shape);
    made->set(kTensorStrides, strides);
    made->set(kTensorId, kOfInt64, id);
    made->set(kTensorAlignment, kOfInt64, alignment);
    made->finalize();
    return made;
  }

  // Configurations of engines, the most promising first.
  std::vector<Shared> propose(const Shared& graph, int mode) const {
    const Shared heuristic = make(kHeuristic);
    heuristic->set(kHeuristicGraph, graph);
    heuristic->set(kHeuristicMode, kOfHeuristicMode, mode);
    if (is_declined(api_.finalize.symbol(), api_.finalize(heuristic->raw()))) return {};
    std::vector<Shared> found(heuristic->get(kHeuristicResults, kOfDescriptor, std::span<void*>()));
    std::vector<void*> raw;
    for (Shared& configuration : found) {
      configuration = make(kConfiguration);
      configuration->keep(heuristic);
      raw.push_back(configuration->raw());
    }
    const size_t filled = heuristic->get(kHeuristicResults, kOfDescriptor, std::span(raw));
    found.resize(std::min(filled, found.size()));
    return found;
  }

  bool is_precise(Descriptor& configuration) const {
    const Shared engine = make(kEngine);
    void* raw = engine->raw();
    configuration.get(kConfigurationEngine, kOfDescriptor, std::span(&raw, 1));
    configuration.keep(engine);
    std::vector<int> notes(engine->get(kEngineNotes, kOfNote, std::span<int>()));
    if (!notes.empty()) engine->get(kEngineNotes, kOfNote, std::span(notes));
    return std::ranges::all_of(notes, [this](int note) { return accepts(note); });
  }

  bool accepts(int note) const {
    switch (note) {
      case kTensorCores:  // which round float32 to TF32
        return form_.element != Element::kFloat32 || form_.allows_tf32;
      case kWinograd:  // one NaN or huge pixel would spoil a whole tile
      case kWinograd4:
      case kWinograd6:
      case kWinograd13:
      case kFourier:  // or a whole image
      case kNarrowsInputs:
      case kNarrowsSums:
      case kUnrepeatable:
        return false;
    }
    return true;
  }

  // Throws for any other failure. The reasons for declining are numbered within one thousand.
  bool is_declined(const char* symbol, int status) const {
    if (status / 1000 == kNotSupported / 1000) return true;
    api_.check(symbol, status);
    return false;
  }

  Shared make(int kind) const { return std::make_shared<Descriptor>(api_, kind); }

  const std::shared_ptr<Cudnn> library_;
  const Api& api_;
  const ConvolutionForm form_;
  // Launches come one at a time. None is ever dropped, since captured work may run its code.
  mutable std::map<std::vector<int64_t>, Shared> plans_;
};

}  // namespace

std::unique_ptr<Operation> Cudnn::convolution(const ConvolutionForm& form) {
  return std::make_unique<Convolution>(shared_from_this(), form);
}

cudnn::Handle Cudnn::handle() {
  if (!handle_) {
    Handle made = nullptr;
    api.call(api.create, &made);
    api.call(api.set_stream, made, driver.stream(Lane::kCompute));
    handle_ = made;
  }
  return handle_;
}

}  // namespace plait::cuda
