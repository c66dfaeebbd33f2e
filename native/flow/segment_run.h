// Runs a segment on the values of a frame: the work of a segment actor.
#pragma once

#include <span>
#include <vector>

#include "core/frame.h"
#include "core/run.h"
#include "flow/frame.h"
#include "flow/heap.h"

namespace plait::flow {

// Reused from run to run, with its layout. As a job, it is what follows the segment's last launch.
class SegmentRun : public Job {
 public:
  SegmentRun(const Segment& segment, std::span<Tensor* const> weights);

  // Lays the segment out for the actor's inputs, and takes its memory. Call `clear` if it throws.
  void prepare(Activation& actor, Run& call, Heap& heap);
  // Returns true if it has finished. If not, the thread that finishes it runs this job.
  bool start(int seat) noexcept;
  void send_outputs(Heap& heap);
  void clear(Heap& heap) noexcept;

  const Layout& layout() const { return frame_.layout; }
  Activation& activation() const { return *activation_; }

 private:
  std::span<const int64_t> shape_of(size_t output);
  Tensor* house(Index buffer, Heap& heap);
  Tensor& holder_of(Index buffer) const;

  const Segment& segment_;
  const std::span<Tensor* const> weights_;
  SegmentFrame frame_;
  std::vector<size_t> first_outputs_;  // by buffer; past the end if it is no output
  Activation* activation_ = nullptr;
  // Any thread's heap may release these.
  std::vector<Tensor*> holders_;  // by owned buffer
  Tensor* arena_ = nullptr;
  int64_t shape_[kMaxAxes];
};

}  // namespace plait::flow
