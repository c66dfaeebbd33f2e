// cuBLASLt's matmul, from its documented behaviour. Matrices are stored by columns.
#include <numeric>

#include "floats.h"
#include "witness.h"

namespace simulated {
namespace {

constexpr int kNoHandle = 1, kBadValue = 7, kUnsupported = 15;
constexpr int kCompute32 = 68, kCompute64 = 70, kComputeTf32 = 77;
const std::map<int, Format> kFormats = {
    {0, kFloat32}, {1, kFloat64}, {2, kFloat16}, {14, kBFloat16}};

// Each attribute has a size, which a caller must give exactly, and a default.
struct Attributes {
  std::map<int, std::pair<size_t, int64_t>> all;
  void* twin = nullptr;

  int64_t operator[](int attribute) const { return all.at(attribute).second; }
  void set(int attribute, const void* value, size_t bytes) {
    require(all.contains(attribute), kBadValue, "the attribute is not simulated");
    require(value && all[attribute].first == bytes, kBadValue, "the attribute has another size");
    std::memcpy(&(all[attribute].second = 0), value, bytes);
  }
};

struct Description : Attributes {
  int compute, scale;

  bool transposes(int operand) const { return (*this)[3 + operand]; }
  bool has_bias() const { return (*this)[7] == 4; }
  const void* bias() const { return reinterpret_cast<void*>((*this)[8]); }
};

struct Layout : Attributes {
  Format format;
  int64_t rows, columns, leading;

  int64_t batch() const { return (*this)[5]; }
  int64_t stride() const { return (*this)[6]; }
  int64_t extent() const { return (batch() - 1) * stride() + (columns - 1) * leading + rows; }
};

// What the chosen algorithm relies on.
struct Algorithm {
  uint64_t alignments[5], workspace, unused[2];  // of A, B, C, D and the bias
};

struct Choice {
  Algorithm algorithm;
  size_t workspace;
  int state;
  float waves;
  int reserved[4];
};

const Witness witness("SIMULATED_CUBLAS_WITNESS");
auto& handles = *new Handles<Context*>(kNoHandle);
auto& descriptions = *new Handles<Description>(kBadValue);
auto& layouts = *new Handles<Layout>(kBadValue);
auto& preferences = *new Handles<Attributes>(kBadValue);

// D = op(A) op(B), where op(A) is m by k.
struct Problem {
  Problem(void* handle, void* description, void* first, void* second, void* addend, void* result)
      : how(descriptions.at(description)),
        a(layouts.at(first)),
        b(layouts.at(second)),
        d(layouts.at(result)),
        m(d.rows),
        n(d.columns),
        k(how.transposes(0) ? a.rows : a.columns) {
    require(handles.at(handle) == &current(), kNoHandle, "the handle is another GPU's");
    require(addend == result, kUnsupported, "C must have D's layout");
    const auto shape = [&](const Layout& x, int operand) {
      return how.transposes(operand) ? std::pair(x.columns, x.rows) : std::pair(x.rows, x.columns);
    };
    require(shape(a, 0) == std::pair(m, k) && shape(b, 1) == std::pair(k, n), kBadValue,
            "the shapes do not fit");
    for (const Layout& x : {a, b, d}) {
      require(x.rows > 0 && x.columns > 0 && x.leading >= x.rows, kBadValue, "bad dimensions");
      require(x.batch() == d.batch() && x.stride() >= 0, kBadValue, "bad batches");
      require(x.format == d.format, kUnsupported, "the types differ");
    }
    require(d.batch() >= 1 && d.batch() <= 65535, kUnsupported, "the batch is too large");
    require(d.batch() == 1 || d.stride() >= n * d.leading, kBadValue, "the results overlap");
    const bool is_double = d.format == kFloat64;
    require(how.scale == is_double && (how.compute == (is_double ? kCompute64 : kCompute32) ||
                                       (how.compute == kComputeTf32 && d.format == kFloat32)),
            kUnsupported, "the compute type or the scale type does not suit the data");
    require(how[7] == 1 || (how.has_bias() && how.bias()), kBadValue, "bad epilogue");
  }

  // One matrix of op(A) or op(B), with the summed axis last.
  std::vector<double> read(const void* address, int operand, int64_t matrix) const {
    const Layout& x = operand ? b : a;
    const Floats floats(address, x.extent(), x.format);
    std::vector<double> lines;
    for (int64_t line = 0; line < (operand ? n : m); ++line) {
      for (int64_t step = 0; step < k; ++step) {
        const bool is_column = how.transposes(operand) != operand;
        const int64_t place = is_column ? line * x.leading + step : step * x.leading + line;
        const double number = floats.get(matrix * x.stride() + place);
        lines.push_back(how.compute == kComputeTf32 ? as_tf32(number) : number);
      }
    }
    return lines;
  }

  void run(const void* first, const void* second, void* target, double beta) const {
    const Floats result(target, d.extent(), d.format);
    std::vector<double> bias(m);
    for (int64_t i = 0; how.has_bias() && i < m; ++i)
      bias[i] = Floats(how.bias(), m, d.format).get(i);
    for (int64_t matrix = 0; matrix < d.batch(); ++matrix) {
      const auto rows = read(first, 0, matrix), columns = read(second, 1, matrix);
      for (int64_t j = 0; j < n; ++j) {
        for (int64_t i = 0; i < m; ++i) {
          const double sum =
              std::inner_product(&rows[i * k], &rows[i * k] + k, &columns[j * k], 0.0);
          const int64_t place = matrix * d.stride() + j * d.leading + i;
          result.set(place, sum + bias[i] + (beta ? result.get(place) : 0));
        }
      }
    }
  }

  Description how;
  Layout a, b, d;
  int64_t m, n, k;
};

template <typename Object>
void* add(Handles<Object>& objects, Object object) {
  count("live_descriptors");
  return objects.add(std::move(object));
}

template <typename Object>
void destroy(Handles<Object>& objects, const char* symbol, void* handle) {
  witness.repeat(symbol, objects.at(handle).twin);
  objects.remove(handle);
  count("live_descriptors", -1);
}

void set(Attributes& object, const char* symbol, int attribute, const void* value, size_t bytes) {
  object.set(attribute, value, bytes);
  witness.repeat(symbol, object.twin, attribute, value, bytes);
}

}  // namespace

extern "C" const char* cublasLtGetStatusName(int status) {
  return status == kUnsupported ? "CUBLAS_STATUS_NOT_SUPPORTED" : "another status";
}

ENTRY_POINT(cublasLtCreate, (void** handle), {
  forbid_in_capture();
  *handle = handles.add(&current());
})

ENTRY_POINT(cublasLtMatmulDescCreate, (void** handle, int compute, int scale), {
  Description made{{{{3, {4, 0}}, {4, {4, 0}}, {7, {4, 1}}, {8, {8, 0}}}}, compute, scale};
  witness.repeat("cublasLtMatmulDescCreate", &made.twin, compute, scale);
  *handle = add(descriptions, made);
})
ENTRY_POINT(cublasLtMatrixLayoutCreate,
            (void** handle, int type, uint64_t rows, uint64_t columns, int64_t leading), {
  require(kFormats.contains(type), kBadValue, "the type is not simulated");
  Layout made{{{{5, {4, 1}}, {6, {8, 0}}}}, kFormats.at(type), int64_t(rows), int64_t(columns),
              leading};
  witness.repeat("cublasLtMatrixLayoutCreate", &made.twin, type, rows, columns, leading);
  *handle = add(layouts, made);
})
ENTRY_POINT(cublasLtMatmulPreferenceCreate, (void** handle), {
  Attributes made{{{1, {8, 0}}, {3, {4, 7}}}};
  for (int alignment = 5; alignment <= 8; ++alignment) made.all[alignment] = {4, 256};
  witness.repeat("cublasLtMatmulPreferenceCreate", &made.twin);
  *handle = add(preferences, made);
})

#define SETTER_AND_DESTROYER(kind, objects)                                              \
  ENTRY_POINT(kind##SetAttribute, (void* handle, int attribute, const void* value, size_t bytes), \
              { set(objects.at(handle), #kind "SetAttribute", attribute, value, bytes); }) \
  ENTRY_POINT(kind##Destroy, (void* handle), { destroy(objects, #kind "Destroy", handle); })

SETTER_AND_DESTROYER(cublasLtMatmulDesc, descriptions)
SETTER_AND_DESTROYER(cublasLtMatrixLayout, layouts)
SETTER_AND_DESTROYER(cublasLtMatmulPreference, preferences)

// The algorithm uses all the workspace and the alignment that it is promised.
ENTRY_POINT(cublasLtMatmulAlgoGetHeuristic,
            (void* handle, void* description, void* a, void* b, void* c, void* d, void* preference,
             int wanted, Choice* choices, int* found), {
  const Problem problem(handle, description, a, b, c, d);
  const Attributes& wishes = preferences.at(preference);
  require(wanted > 0, kBadValue, "no algorithm was asked for");
  require(problem.d.format.bytes > 2 || !(wishes[3] & 5), kBadValue, "it may sum in 16 bits");
  Algorithm algorithm{.workspace = uint64_t(wishes[1])};
  for (int operand = 0; operand < 4; ++operand) algorithm.alignments[operand] = wishes[5 + operand];
  const Address bias = reinterpret_cast<Address>(problem.how.bias()) | 256;
  algorithm.alignments[4] = bias & -bias;
  choices[0] = {algorithm, algorithm.workspace};
  *found = 1;
})

ENTRY_POINT(cublasLtMatmul,
            (void* handle, void* description, const void* alpha, const void* first, void* a,
             const void* second, void* b, const void* beta, const void* addend, void* c,
             void* target, void* d, const Algorithm* algorithm, void* workspace, size_t bytes,
             void* stream), {
  const Problem problem(handle, description, a, b, c, d);
  const auto factor = [&](const void* x) {
    return problem.how.scale ? *static_cast<const double*>(x) : *static_cast<const float*>(x);
  };
  const double kept = factor(beta);
  require(factor(alpha) == 1 && (kept == 0 || (kept == 1 && addend == target)), kUnsupported,
          "other factors are not simulated");
  const void* pointers[] = {first, second, addend, target, problem.how.bias()};
  for (int n = 0; n < 5; ++n) {
    const auto address = reinterpret_cast<Address>(pointers[n]);
    require(address % algorithm->alignments[n] == 0, kUnsupported, "an operand is misaligned");
    if (address) device_memory(address, 0, &current());
  }
  require(bytes >= algorithm->workspace && reinterpret_cast<Address>(workspace) % 256 == 0,
          kBadValue, "the workspace is small or misaligned");
  enqueue(stream_at(stream), [=] {
    scribble(workspace, bytes);
    problem.run(first, second, target, kept);
  });
  count("products");
})

}  // namespace simulated
