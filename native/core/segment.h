// The native form of a straight-line segment. src/plait/runtime/plan.py says what each part means.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/kernel.h"
#include "core/sizes.h"

namespace plait {

struct DType {
  char kind = 0;  // NumPy's letter
  uint8_t bytes = 0;
  bool operator==(const DType&) const = default;
};

inline constexpr DType kBool{'b', 1};
inline constexpr DType kInt64{'i', 8};
inline constexpr size_t kMaxAxes = 64;

// Throws a Failure unless NumPy could have such an array.
int64_t bytes_of(DType dtype, std::span<const int64_t> shape);

enum class Home { kInput, kWeight, kSlot, kOwned, kReused };

struct Buffer {
  Home home;
  Index index;
  Formula bytes;
};

struct Port {
  Index buffer;
  DType dtype;
  std::vector<Formula> shape;
};

struct Weight {
  void* data;
  int64_t bytes;
};

struct Check {
  Formula size;
  Formula numbers[2];
  Index site;
};

struct Copy {
  Index source;
  Index target;
};

// A stretch of one of the segment's flat tables.
struct Span {
  Index begin = 0;
  Index end = 0;
};

struct Work {
  Formula flops;
  Formula bytes;
};

struct Launch {
  Kernel kernel;
  Span buffers;  // in Segment::launch_buffers
  Span scalars;  // in Segment::launch_scalars
  Span copies;   // in Segment::copies
  Formula tasks;
  Formula cost;
  Formula scratch;
  Index site;
  std::optional<Work> work;
  bool may_fail;
};

enum class ActorKind { kDataSource, kKernel, kOutput };

struct Actor {
  ActorKind kind;
  Span launches;       // in Segment::launches
  Span receivers{};    // in Segment::receivers
  Index senders = 0;   // how many actors have an arrow to this one
  Index messages = 0;  // how many arrows leave it
};

struct Arrow {
  Index source;
  Index target;
  auto operator<=>(const Arrow&) const = default;
};

struct Segment {
  std::vector<SizeStep> sizes;
  std::vector<Formula> guards;
  std::vector<Check> checks;
  std::vector<Port> inputs;
  std::vector<Index> value_inputs;  // those whose contents are sizes
  std::vector<Port> outputs;
  std::vector<Buffer> buffers;
  std::vector<Index> owned_buffers;  // those that need memory of their own in each run
  std::vector<Formula> slots;
  const Weight* weights = nullptr;  // the plan's, which all its segments share
  std::vector<Actor> actors;
  std::vector<Launch> launches;
  std::vector<Index> launch_buffers;
  std::vector<Formula> launch_scalars;
  std::vector<Copy> copies;
  std::vector<Index> receivers;

  // Fills in the actors' receivers and counts. Arrows between the same two actors travel together,
  // as one decrement. Throws std::invalid_argument unless a run would fire every actor once.
  void connect(std::vector<Arrow> arrows);
};

}  // namespace plait
