// Queues a segment on the accelerator: the work of a device segment actor.
//
// A whole segment is queued in one turn, so one of these serves every call. Its launches go in the
// plan's order. If all its buffers fit at once, slots share one arena and the run can be replayed.
// If not, each buffer has memory only while the swap actors leave it there.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "accelerator/replays.h"
#include "accelerator/swapping.h"
#include "core/layout.h"
#include "core/run.h"
#include "flow/frame.h"
#include "flow/offload.h"

namespace plait::flow {

class DeviceRun {
 public:
  DeviceRun(const Segment& segment, std::span<Tensor* const> weights, Accelerator& device);

  void run(Activation& actor, Offload& offload, Run& call, int seat, Heap& heap);

 private:
  // What one run needs besides.
  struct Context {
    Offload& offload;
    Run& call;
    int seat;
    ErrorRecord* record;
  };

  void adapt(std::span<Value*> inputs);
  void house(std::span<Value*> inputs, Offload& offload, Heap& heap);
  int64_t bytes_when_whole(std::vector<Resident*>& counted) const;
  void run_whole(const Context& context);
  void run_swapping(const Context& context, int64_t whole_bytes);
  std::vector<SwapItem> list_items(std::vector<Resident*>& residents) const;
  void queue(Index launch, char* scratch, const Context& context);
  void note_writes(const Launch& launch, Offload& offload);
  void send_outputs(Activation& actor, Heap& heap);

  template <typename Visit>
  void each_buffer(const Launch& launch, Visit visit) const;
  int64_t bytes_of(Index buffer) const { return layout_.sizes[segment_.buffers[buffer].bytes]; }
  int64_t scratch_of(const Launch& launch) const;
  std::span<const int64_t> shape_of(const Port& port);

  const Segment& segment_;
  const std::span<Tensor* const> weights_;
  Accelerator& device_;
  std::vector<Index> used_;  // the buffers that a launch touches
  bool may_fail_ = false;
  Replays replays_;

  std::vector<Argument> arguments_;
  Layout layout_;
  std::vector<int64_t> offsets_;  // in the arena: by slot, and last the scratch's
  int64_t arena_bytes_ = 0;

  // By buffer, during a run.
  std::vector<Held<Tensor>> holders_;
  std::vector<Resident*> residents_;
  std::vector<char*> addresses_;

  std::vector<void*> launch_buffers_;
  std::vector<int64_t> key_;
  int64_t shape_[kMaxAxes];
};

}  // namespace plait::flow
