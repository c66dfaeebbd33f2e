// The native form of a function. src/plait/runtime/flow.py says what each part means.
//
// A slot of the plan becomes one cell for each actor that reads it. So an actor finds its inputs
// side by side, and holds a reference to each, which it may pass on or must release.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/kernel.h"
#include "core/segment.h"
#include "flow/forms.h"
#include "flow/operations.h"

namespace plait::flow {

// Those up to kValue cost next to nothing, and run before the others that are ready.
enum class Role {
  kEntrance,
  kExit,
  kSwitch,
  kPartial,
  kSpawn,
  kRaise,
  kValue,
  kSegment,
  kDeviceSegment,
  kCopyToDevice,
  kCopyToHost,
  kPlacedValue,  // an operation that moves elements, in a program with an accelerator
  kSuperKernel,
  kHost,
  kCall,
  kTailCall,
  kAwait,
};

struct Actor {
  Role role;
  Index site;
  std::vector<Index> input_slots;
  std::vector<Index> output_slots;

  Index target = 0;  // the segment, the host function, the axis of an operation, a spawn's await
  Operation operation{};

  // Of a super-kernel or a host actor.
  Kernel kernel = nullptr;
  bool is_recursive = false;
  bool is_collective = false;
  bool waits = false;  // for other processes, so it goes after every other ready actor
  bool writes = false;  // of a copy to the host: its first value is a ref that is to be written
  size_t parts = 0;
  size_t arguments = 0;  // how many inputs it is passed; the rest are read only by `sizes`
  std::vector<SizeStep> sizes{};
  std::vector<Formula> scalars{};
  std::vector<Form> results{};
  std::vector<Index> hosts{};  // the functions that a super-kernel calls, on the caller's thread

  // Function::connect fills in the rest.
  Index first_cell = 0;
  std::vector<std::vector<Index>> arrows{};  // by output: the cells that get it
  std::vector<Index> receivers{};            // from the last to run to the first
  Index senders = 0;
  Index messages = 0;
};

struct Function {
  // Turns slots into cells and arrows. `fetched` has each slot's fixed value, or null. Throws
  // std::invalid_argument unless an activation would fire every actor once.
  void connect(std::span<Value* const> fetched, std::vector<Arrow> control_arrows);

  size_t parameters() const { return actors.front().arrows.size(); }

  std::vector<Actor> actors;
  std::vector<Value*> cells;  // as they are in a new frame
  bool is_nested = false;
};

}  // namespace plait::flow
