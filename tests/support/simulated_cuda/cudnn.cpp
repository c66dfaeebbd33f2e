// cuDNN's graph API for one forward convolution, from its documented behaviour.
#include <cstdio>
#include <numeric>
#include <set>

#include "floats.h"
#include "witness.h"

namespace simulated {
namespace {

constexpr int kBadParameter = 2000, kUnsupported = 3000, kUnsupportedShape = 3002;

enum Kind {
  kWindows = 1,
  kEngine,
  kConfiguration,
  kHeuristic,
  kPlan,
  kForward = 10,
  kGraph = 15,
  kPack,
  kTensor
};
enum Type {
  kHandle,
  kDataType,
  kInt64 = 3,
  kFloat,
  kDouble,
  kPointer,
  kMode,
  kHeuristicMode,
  kNote = 11,
  kDescriptor = 15
};

// For each kind of descriptor, the attributes that it needs and their types.
const std::map<int, std::map<int, std::set<int>>> kSchema = {
    {kTensor,
     {{900, {kInt64}}, {901, {kDataType}}, {902, {kInt64}}, {903, {kInt64}}, {906, {kInt64}}}},
    {kWindows,
     {{100, {kDataType}},
      {101, {kMode}},
      {102, {kInt64}},
      {103, {kInt64}},
      {104, {kInt64}},
      {105, {kInt64}},
      {106, {kInt64}}}},
    {kForward,
     {{700, {kFloat, kDouble}},
      {701, {kFloat, kDouble}},
      {702, {kDescriptor}},
      {703, {kDescriptor}},
      {704, {kDescriptor}},
      {705, {kDescriptor}}}},
    {kGraph, {{800, {kHandle}}, {801, {kDescriptor}}}},
    {kHeuristic, {{200, {kHeuristicMode}}, {201, {kDescriptor}}}},
    {kPlan, {{400, {kHandle}}, {401, {kDescriptor}}}},
    {kPack, {{1000, {kInt64}}, {1001, {kPointer}}, {1003, {kPointer}}}},
    {kConfiguration, {}},
    {kEngine, {}}};
const std::map<int64_t, Format> kFormats = {
    {0, kFloat32}, {1, kFloat64}, {2, kFloat16}, {9, kBFloat16}};

// The heuristic proposes all but the last, in order. Only the fallback has that one.
enum Engine {
  kFourier,
  kNarrowing,
  kNarrowSums,
  kAtomics,
  kGreedy,
  kUnfit,
  kFickle,
  kWinograd,
  kTensorCores,
  kPlain
};
const std::map<int, std::vector<int>> kNotes = {
    {kFourier, {3}},     {kNarrowing, {0, 1}}, {kNarrowSums, {2}}, {kAtomics, {4}},
    {kGreedy, {}},       {kUnfit, {}},         {kFickle, {}},      {kTensorCores, {0, 9}},
    {kWinograd, {5, 6}}, {kPlain, {9}}};

using Sizes = std::vector<int64_t>;

struct Descriptor {
  int kind;
  std::map<int, Sizes> attributes;
  bool is_final = false;
  int engine = kPlain;
  void* twin = nullptr;

  const Sizes& all(int attribute) const { return attributes.at(attribute); }
  int64_t one(int attribute) const { return all(attribute).at(0); }
  const Descriptor& part(int attribute, int expected) const;
};

struct Library {
  Context* context;
  void* stream = nullptr;
};

const Witness witness("SIMULATED_CUDNN_WITNESS");
auto& handles = *new Handles<Library>(kBadParameter);
auto& descriptors = *new Handles<Descriptor>(kBadParameter);

void* pointer(int64_t word) { return reinterpret_cast<void*>(word); }

// The real library needs a GPU for the other kinds.
bool has_twin(const Descriptor& x) {
  return x.kind == kTensor || x.kind == kWindows || x.kind == kForward || x.kind == kPack;
}

const Descriptor& Descriptor::part(int attribute, int expected) const {
  const Descriptor& found = descriptors.at(pointer(one(attribute)));
  require(found.kind == expected && found.is_final, kBadParameter, "a part is wrong or not final");
  return found;
}

// `values` with `filler` put in at `place`, until there are `count`.
Sizes widened(Sizes values, size_t count, size_t place, int64_t filler) {
  values.insert(values.begin() + place, count - values.size(), filler);
  return values;
}

// With three spatial axes, of which the first may be added.
struct Tensor {
  explicit Tensor(const Descriptor& x)
      : format(kFormats.at(x.one(901))), id(x.one(906)), alignment(x.one(900)) {
    const size_t rank = x.all(902).size();
    require((rank == 4 || rank == 5) && x.all(903).size() == rank, kBadParameter, "bad rank");
    shape = widened(x.all(902), 5, 2, 1);
    strides = widened(x.all(903), 5, 2, 0);
    int64_t elements = 1;
    for (size_t axis = 0; axis < 5; ++axis) {
      require(shape[axis] > 0, kBadParameter, "a tensor is empty");
      extent += (shape[axis] - 1) * strides[axis];
      elements *= shape[axis];
    }
    require(extent == elements, kUnsupported, "a tensor is not packed");
  }

  // Calls `visit(index, offset)` for each element with `index[0] == first`.
  template <typename Visit>
  void each(int64_t first, Visit visit) const {
    int64_t i[5] = {first};
    for (i[1] = 0; i[1] < shape[1]; ++i[1])
      for (i[2] = 0; i[2] < shape[2]; ++i[2])
        for (i[3] = 0; i[3] < shape[3]; ++i[3])
          for (i[4] = 0; i[4] < shape[4]; ++i[4])
            visit(i, std::inner_product(i, i + 5, strides.begin(), int64_t{0}));
  }

  Format format;
  int64_t id, alignment, extent = 1;
  Sizes shape, strides;
};

struct Convolution {
  explicit Convolution(const Descriptor& forward)
      : x(forward.part(704, kTensor)),
        w(forward.part(703, kTensor)),
        y(forward.part(705, kTensor)) {
    const Descriptor& windows = forward.part(702, kWindows);
    const size_t axes = windows.one(106);
    for (int attribute : {102, 103, 104, 105}) {
      require(windows.all(attribute).size() == axes, kBadParameter, "a list has another length");
    }
    dilations = widened(windows.all(102), 3, 0, 1);
    strides = widened(windows.all(103), 3, 0, 1);
    padding = widened(windows.all(105), 3, 0, 0);
    const bool is_double = y.format == kFloat64;
    require(windows.one(101) == 1, kUnsupported, "only cross-correlation is simulated");
    require(windows.all(104) == windows.all(105), kUnsupported, "the padding is asymmetric");
    require(x.format == y.format && w.format == y.format && windows.one(100) == is_double,
            kUnsupported, "the types do not suit each other");
    require(forward.one(700) == (is_double ? 0x3FF0LL << 48 : 0x3F80 << 16) && !forward.one(701),
            kUnsupported, "alpha must be 1 and beta 0, in the compute type");
    require(x.shape[0] == y.shape[0] && y.shape[1] == w.shape[0] && x.shape[1] % w.shape[1] == 0 &&
                w.shape[0] % (x.shape[1] / w.shape[1]) == 0,
            kBadParameter, "the batches or the channels do not fit");
    for (size_t axis = 0; axis < 3; ++axis) {
      const int64_t room =
          x.shape[axis + 2] + 2 * padding[axis] - (w.shape[axis + 2] - 1) * dilations[axis] - 1;
      require(room >= 0 && y.shape[axis + 2] == room / strides[axis] + 1, kBadParameter,
              "the output has another shape");
    }
  }

  bool has_channels_last() const { return x.strides[1] == 1 && w.strides[1] == 1; }

  void run(const void* input, const void* weight, void* output, bool is_tf32) const {
    const auto read = [&](const void* address, const Tensor& tensor) {
      const Floats floats(address, tensor.extent, tensor.format);
      std::vector<double> numbers(tensor.extent);
      for (int64_t n = 0; n < tensor.extent; ++n) {
        numbers[n] = is_tf32 ? as_tf32(floats.get(n)) : floats.get(n);
      }
      return numbers;
    };
    const auto xs = read(input, x), ws = read(weight, w);
    const Floats ys(output, y.extent, y.format);
    const int64_t outputs_in_group = w.shape[0] / (x.shape[1] / w.shape[1]);
    for (int64_t image = 0; image < y.shape[0]; ++image) {
      y.each(image, [&](const int64_t* at, int64_t target) {
        double sum = 0;
        w.each(at[1], [&](const int64_t* tap, int64_t place) {
          const int64_t channel = at[1] / outputs_in_group * w.shape[1] + tap[1];
          int64_t source = image * x.strides[0] + channel * x.strides[1];
          bool is_inside = true;
          for (size_t n = 0; n < 3; ++n) {
            const int64_t position =
                at[n + 2] * strides[n] + tap[n + 2] * dilations[n] - padding[n];
            is_inside &= position >= 0 && position < x.shape[n + 2];
            source += position * x.strides[n + 2];
          }
          sum += (is_inside ? xs[source] : 0) * ws[place];
        });
        ys.set(target, sum);
      });
    }
  }

  Tensor x, w, y;
  Sizes dilations, strides, padding;
};

Convolution convolution_of(const Descriptor& plan) {
  return Convolution(plan.part(401, kConfiguration).part(0, kGraph).part(801, kForward));
}

int64_t workspace_of(const Descriptor& plan) {
  if (plan.engine == kGreedy) return int64_t{1} << 40;
  const Convolution convolution = convolution_of(plan);
  const auto bytes = [&](const Tensor& x) {  // tensor cores take channels in eights
    const int64_t channels = plan.engine == kTensorCores ? (x.shape[1] + 7) / 8 * 8 : x.shape[1];
    return x.extent / x.shape[1] * channels * x.format.bytes;
  };
  return bytes(convolution.x) + bytes(convolution.w);
}

void finalize(Descriptor& x) {
  require(!x.is_final && x.attributes.size() == kSchema.at(x.kind).size(), kBadParameter,
          "it is final already, or lacks an attribute");
  if (x.kind == kForward) Convolution{x};
  if (x.kind == kPlan) {
    forbid_in_capture();
    x.engine = x.part(401, kConfiguration).engine;
    require(x.engine != kUnfit, kUnsupportedShape, "");
    require(x.engine != kTensorCores || convolution_of(x).has_channels_last(), kUnsupported, "");
  }
  if (has_twin(x)) witness.repeat("cudnnBackendFinalize", x.twin);
  x.is_final = true;
}

// Fills in a descriptor that the caller has created.
Descriptor& blank(void* handle, int kind) {
  Descriptor& x = descriptors.at(handle);
  require(x.kind == kind && !x.is_final, kBadParameter, "it is no blank descriptor of that kind");
  x.is_final = true;
  return x;
}

}  // namespace

extern "C" const char* cudnnGetErrorString(int status) {
  return status / 1000 == 3 ? "CUDNN_STATUS_NOT_SUPPORTED" : "another status";
}
extern "C" void cudnnGetLastErrorString(char* text, size_t bytes) {
  std::snprintf(text, bytes, "details");
}

ENTRY_POINT(cudnnCreate, (void** handle), {
  forbid_in_capture();
  *handle = handles.add({&current()});
})
ENTRY_POINT(cudnnSetStream, (void* handle, void* stream), {
  stream_at(handles.at(handle).stream = stream);
})

ENTRY_POINT(cudnnBackendCreateDescriptor, (int kind, void** handle), {
  require(kSchema.contains(kind), kUnsupported, "the kind is not simulated");
  Descriptor made{kind};
  if (has_twin(made)) witness.repeat("cudnnBackendCreateDescriptor", kind, &made.twin);
  *handle = descriptors.add(made);
  count("live_descriptors");
})
ENTRY_POINT(cudnnBackendDestroyDescriptor, (void* handle), {
  const Descriptor& x = descriptors.at(handle);
  if (has_twin(x)) witness.repeat("cudnnBackendDestroyDescriptor", x.twin);
  descriptors.remove(handle);
  count("live_descriptors", -1);
})
ENTRY_POINT(cudnnBackendFinalize, (void* handle), { finalize(descriptors.at(handle)); })

ENTRY_POINT(cudnnBackendSetAttribute,
            (void* handle, int attribute, int type, int64_t length, const void* values), {
  Descriptor& x = descriptors.at(handle);
  const auto& schema = kSchema.at(x.kind);
  require(!x.is_final && schema.contains(attribute) && schema.at(attribute).contains(type),
          kBadParameter, "it is final, or has no such attribute of that type");
  const bool is_short = std::set<int>{kDataType, kFloat, kMode, kHeuristicMode}.contains(type);
  const size_t bytes = is_short ? 4 : 8;
  Sizes& words = x.attributes[attribute] = Sizes(length);
  for (int64_t n = 0; n < length; ++n) {
    std::memcpy(&words[n], static_cast<const char*>(values) + n * bytes, bytes);
  }
  if (!has_twin(x)) return;
  if (type == kDescriptor) values = &descriptors.at(pointer(words[0])).twin;
  witness.repeat("cudnnBackendSetAttribute", x.twin, attribute, type, length, values);
})

ENTRY_POINT(cudnnBackendGetAttribute,
            (void* handle, int attribute, int type, int64_t room, int64_t* length, void* values),
            {
  const Descriptor& x = descriptors.at(handle);
  const auto asks = [&](int kind, int name, int of_type) {
    return x.is_final && x.kind == kind && attribute == name && type == of_type;
  };
  *length = 1;
  if (asks(kHeuristic, 202, kDescriptor)) {
    const bool is_fallback = x.one(200) == 2;
    *length = is_fallback ? 1 : kPlain;
    for (int n = 0; n < std::min(room, *length); ++n) {
      Descriptor& configuration = blank(static_cast<void**>(values)[n], kConfiguration);
      configuration.engine = is_fallback ? kPlain : n;
      configuration.attributes[0] = x.all(201);
    }
  } else if (asks(kConfiguration, 300, kDescriptor) && room == 1) {
    blank(*static_cast<void**>(values), kEngine).engine = x.engine;
  } else if (asks(kEngine, 1303, kNote)) {
    const auto& notes = kNotes.at(x.engine);
    *length = notes.size();
    std::copy_n(notes.begin(), std::min(room, *length), static_cast<int*>(values));
  } else {
    require(asks(kPlan, 402, kInt64) && room == 1, kBadParameter, "it has no such attribute");
    *static_cast<int64_t*>(values) = workspace_of(x);
  }
})

ENTRY_POINT(cudnnBackendExecute, (void* handle, void* planned, void* packed), {
  const Library& library = handles.at(handle);
  const auto plan = descriptors.share(planned);
  const Descriptor& pack = descriptors.at(packed);
  require(library.context == &current(), kBadParameter, "the handle is another GPU's");
  require(plan->kind == kPlan && plan->is_final && pack.kind == kPack && pack.is_final,
          kBadParameter, "it needs a final plan and a final pack");
  require(plan->engine != kFickle, kUnsupportedShape, "");
  require(plan->engine >= kTensorCores, kBadParameter, "the engine is imprecise or too greedy");
  const Convolution convolution = convolution_of(*plan);
  const auto find = [&](const Tensor& tensor) {
    const auto found = std::ranges::find(pack.all(1000), tensor.id);
    require(found != pack.all(1000).end(), kBadParameter, "the pack lacks a tensor");
    const int64_t address = pack.all(1001).at(found - pack.all(1000).begin());
    require(address % tensor.alignment == 0, kBadParameter, "a tensor is misaligned");
    device_memory(address, 0, library.context);
    return pointer(address);
  };
  const bool is_tf32 = plan->engine == kTensorCores && convolution.x.format == kFloat32;
  enqueue(stream_at(library.stream),
          [=, x = find(convolution.x), w = find(convolution.w), y = find(convolution.y),
           code = std::weak_ptr(plan), workspace = pack.one(1003), bytes = workspace_of(*plan)] {
            require(!code.expired(), kIllegalAddress, "a plan was destroyed before it ran");
            scribble(pointer(workspace), bytes);
            convolution.run(x, w, y, is_tf32);
          });
  count("convolutions");
  count("tensor_core_convolutions", plan->engine == kTensorCores);
})

}  // namespace simulated
