// cuBLAS reads matrices by columns, and so sees ours transposed. It is therefore asked for the
// transposed result: the right operand comes first, and the left one second.
#include "cuda/cublas.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace plait::cuda {
namespace {

using namespace cublas;

constexpr int64_t kLargestBatch = 65535;  // its kernels give the batch an axis of the grid
constexpr size_t kMaxPlans = 1024;
constexpr int kRealTypes[] = {kReal16, kRealBrain, kReal32, kReal64};  // by Element

// Matrices as cuBLAS sees them.
struct Matrices {
  int64_t line_length, lines, line_stride, stride, alignment;

  auto operator<=>(const Matrices&) const = default;
};

// All that decides the algorithm.
struct Problem {
  Matrices first, second, result;
  int64_t batch, bias_alignment, workspace_bytes;

  auto operator<=>(const Problem&) const = default;
};

template <typename Pointer>
struct Destroy {
  void operator()(Pointer pointer) const { (*function)(pointer); }
  const Import<int(Pointer)>* function;
};

template <typename Pointer>
using Owned = std::unique_ptr<std::remove_pointer_t<Pointer>, Destroy<Pointer>>;

struct Plan {
  Owned<Description> description;
  Owned<Layout> first, second, result;
  Algorithm algorithm;
  bool adds_bias;
};

class Product final : public Operation {
 public:
  Product(std::shared_ptr<Cublas> library, const ProductForm& form)
      : library_(std::move(library)), api_(library_->api), form_(form) {}

  void launch(const Invocation& call) const override {
    const int64_t batch = call.scalars[0], rows = call.scalars[1], columns = call.scalars[2];
    if (call.scalars[3] == 0) {
      const DriverApi& driver = library_->driver.api();
      return driver.call(driver.fill, address_of(call.buffers.back()), uint8_t{0},
                         batch * rows * columns * bytes_of(form_.element), stream());
    }
    for (int64_t first = 0; first < batch; first += kLargestBatch) {
      multiply(call, first, std::min(batch - first, kLargestBatch));
    }
  }

 private:
  Stream stream() const { return library_->driver.stream(Lane::kCompute); }

  // The `count` matrices of the batch from `start` on.
  void multiply(const Invocation& call, int64_t start, int64_t count) const {
    const int64_t rows = call.scalars[1], columns = call.scalars[2], depth = call.scalars[3];
    const auto place = [&](size_t buffer, int64_t height, int64_t width, bool is_transposed,
                           std::span<const int64_t> numbers) {
      const int64_t size = bytes_of(form_.element), stride = count > 1 ? numbers[1] : 0;
      const Address first =
          address_of(call.buffers[buffer]) + (numbers[0] + start * numbers[1]) * size;
      // What is promised of the first line should hold for each, up to the width of a load.
      const int64_t of_strides = alignment_of((stride | numbers[2]) * size, 16);
      const int64_t alignment = alignment_of(first, of_strides < 16 ? of_strides : 256);
      if (is_transposed) std::swap(height, width);
      return std::pair(reinterpret_cast<void*>(first),
                       Matrices{width, height, numbers[2], stride, alignment});
    };
    const int64_t dense[] = {0, rows * columns, columns};
    const auto [left, second] =
        place(form_.left.buffer, rows, depth, form_.left.is_transposed, call.scalars.subspan(4, 3));
    const auto [right, first] = place(form_.right.buffer, depth, columns, form_.right.is_transposed,
                                      call.scalars.subspan(7, 3));
    const auto [target, result] = place(call.buffers.size() - 1, rows, columns, false, dense);
    const void* bias = form_.bias ? call.buffers[*form_.bias] : nullptr;

    const Plan& plan = plan_for(
        {first, second, result, count, alignment_of(address_of(bias), 256), call.scratch_bytes},
        bias);
    if (plan.adds_bias) set(api_.set_description, plan.description, kBiasPointer, bias);
    const bool starts_from_bias = bias && !plan.adds_bias;
    if (starts_from_bias) repeat_row(target, bias, count * rows, columns);
    static constexpr float kSingles[] = {0, 1};
    static constexpr double kDoubles[] = {0, 1};
    const auto factor = [&](int which) -> const void* {
      if (form_.element == Element::kFloat64) return &kDoubles[which];
      return &kSingles[which];
    };
    api_.call(api_.multiply, library_->handle(), plan.description.get(), factor(1), right,
              plan.first.get(), left, plan.second.get(), factor(starts_from_bias), target, plan.result.get(),
              target, plan.result.get(), &plan.algorithm, call.scratch,
              static_cast<size_t>(call.scratch_bytes), stream());
  }

  // Each copy doubles the rows that are filled.
  void repeat_row(void* target, const void* row, int64_t rows, int64_t columns) const {
    const DriverApi& driver = library_->driver.api();
    const int64_t bytes = columns * bytes_of(form_.element);
    driver.call(driver.copy, address_of(target), address_of(row), bytes, stream());
    for (int64_t done = 1; done < rows; done *= 2) {
      driver.call(driver.copy, address_of(target) + done * bytes, address_of(target),
                  std::min(done, rows - done) * bytes, stream());
    }
  }

  // Queued and captured work needs nothing of a plan, and making one is legal in a capture.
  const Plan& plan_for(const Problem& problem, const void* bias) const {
    if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
    if (plans_.size() == kMaxPlans) plans_.clear();
    std::optional<Plan> plan = choose(problem, bias);
    if (!plan && bias) plan = choose(problem, nullptr);
    if (!plan) {
      throw DeviceFault("cuBLAS has no algorithm for a product with " +
                        std::to_string(problem.result.lines) + " rows and " +
                        std::to_string(problem.result.line_length) + " columns");
    }
    return plans_.emplace(problem, std::move(*plan)).first->second;
  }

  std::optional<Plan> choose(const Problem& problem, const void* bias) const {
    Plan plan{describe(bias),
              lay_out(problem.first, problem.batch),
              lay_out(problem.second, problem.batch),
              lay_out(problem.result, problem.batch),
              {},
              bias != nullptr};
    Choice choice{};
    int count = 0;
    const int status = api_.choose(library_->handle(), plan.description.get(), plan.first.get(),
                                   plan.second.get(), plan.result.get(), plan.result.get(),
                                   prefer(problem).get(), 1, &choice, &count);
    if (status == kNotSupported) return {};
    api_.check(api_.choose.symbol(), status);
    if (count == 0 || choice.state != kSuccess) return {};
    plan.algorithm = choice.algo;
    return plan;
  }

  Owned<Description> describe(const void* bias) const {
    const bool is_double = form_.element == Element::kFloat64;
    const bool is_tf32 = form_.element == Element::kFloat32 && form_.allows_tf32;
    auto made = make(api_.create_description, api_.destroy_description,
                     is_double ? kCompute64
                     : is_tf32 ? kComputeTf32
                               : kCompute32,
                     is_double ? kReal64 : kReal32);
    const auto transform = [](auto operand) {
      return operand.is_transposed ? kTransposed : kAsStored;
    };
    set(api_.set_description, made, kFirstTransform, transform(form_.right));
    set(api_.set_description, made, kSecondTransform, transform(form_.left));
    if (bias) {
      set(api_.set_description, made, kEpilogue, kAddBias);
      set(api_.set_description, made, kBiasPointer, bias);  // the choice reads its alignment
    }
    return made;
  }

  Owned<Layout> lay_out(const Matrices& matrices, int64_t batch) const {
    auto made = make(api_.create_layout, api_.destroy_layout,
                     kRealTypes[static_cast<size_t>(form_.element)], matrices.line_length,
                     matrices.lines, matrices.line_stride);
    set(api_.set_layout, made, kBatchCount, static_cast<int32_t>(batch));
    set(api_.set_layout, made, kBatchStride, matrices.stride);
    return made;
  }

  Owned<Preference> prefer(const Problem& problem) const {
    auto made = make(api_.create_preference, api_.destroy_preference);
    set(api_.set_preference, made, kMaxWorkspace, static_cast<uint64_t>(problem.workspace_bytes));
    // By default, the parts of a long sum may be added in the result's own precision.
    if (is_half(form_.element)) set(api_.set_preference, made, kReductions, kReduceInComputeType);
    for (const auto& [attribute, matrices] :
         {std::pair(kFirstAlignment, problem.first), std::pair(kSecondAlignment, problem.second),
          std::pair(kAddendAlignment, problem.result),
          std::pair(kResultAlignment, problem.result)}) {
      set(api_.set_preference, made, attribute, static_cast<uint32_t>(matrices.alignment));
    }
    return made;
  }

  template <typename Pointer, typename Create, typename... Arguments>
  Owned<Pointer> make(const Create& create, const Import<int(Pointer)>& destroy,
                      Arguments... arguments) const {
    Pointer made = nullptr;
    api_.call(create, &made, arguments...);
    return Owned<Pointer>(made, {&destroy});
  }

  // The library checks the size of `value`, so its type matters.
  template <typename Setter, typename Object, typename Value>
  void set(const Setter& setter, const Object& object, int attribute, Value value) const {
    api_.call(setter, object.get(), attribute, &value, sizeof value);
  }

  const std::shared_ptr<Cublas> library_;
  const Api& api_;
  const ProductForm form_;
  mutable std::map<Problem, Plan> plans_;  // launches come one at a time
};

}  // namespace

std::unique_ptr<Operation> Cublas::product(const ProductForm& form) {
  return std::make_unique<Product>(shared_from_this(), form);
}

cublas::Handle Cublas::handle() {
  if (!handle_) {
    Handle made = nullptr;
    api.call(api.create, &made);
    handle_ = made;
  }
  return handle_;
}

}  // namespace plait::cuda
