// Runs a super-kernel: a region of a program, with its control flow, as one native function.
#pragma once

#include <cstdint>

#include "core/budget.h"
#include "core/kernel.h"
#include "core/outcome.h"
#include "memory/block.h"
#include "profile/track.h"
#include "threads/team.h"

namespace plait {

namespace super {
class Heap;
}

// The arguments and the results of a call into Python.
struct HostTable {
  int64_t* cells;
  int64_t arguments;
  int64_t results;
};

struct SuperCall {
  Kernel kernel;
  void* const* buffers;  // borrowed; only those of refs are written
  Block* const* blocks;  // by buffer: its memory, which may be taken over, or null
  const int64_t* scalars;
  int seat;
  Outcome* outcome;
  Budget* budget;   // null if memory has no limit
  uint32_t launch;  // names the super-kernel in a Failure
  int64_t depth_left;
  bool is_recursive;

  void* state;
  // Called only for a launch that is worth sharing. Null keeps it on this thread.
  Team* (*team)(void* state);
  // Called every fraction of a millisecond. It may cancel the call through `outcome`.
  void (*poll)(void* state, int seat);
  // `function` counts those that the kernel calls. It makes the results in `heap`, or throws.
  void (*call_host)(void* state, const void* site, int64_t function, const HostTable& table,
                    super::Heap& heap);
  const void* site;

  Block* results;
  int64_t* lengths;    // the shapes of the results, end to end
  uint64_t* launches;  // a tally, to which the nested launches are added

  profile::Track* tracks;  // null unless a profile is open
  size_t parts;            // how many sites follow `launch`
};

// Returns false if the call failed or was cancelled. Nothing but the results stays allocated.
bool run_super_kernel(const SuperCall& call) noexcept;

}  // namespace plait
