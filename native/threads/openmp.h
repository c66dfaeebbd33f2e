// Another library's OpenMP threads, as helpers in a call.
//
// Those threads spin for milliseconds after each of their library's ops. Pool workers would have to
// share cores with them, so a call that alternates with such ops puts them to work instead. Plait
// links no OpenMP runtime: it uses the one that the process has, through GCC's interface, which
// LLVM's and Intel's have too.
#pragma once

#include "threads/team.h"

namespace plait {

// Whether this thread's calls do so from now on. Returns the setting that it replaces.
bool prefer_openmp(bool is_preferred);

// A parallel region whose threads are the guests of a team. It must end on the thread that began it.
class OpenMpRegion {
 public:
  // False without a runtime or a preference, and after a fork, which GCC's runtime cannot survive.
  static bool is_wanted();

  explicit OpenMpRegion(Team& team);
  OpenMpRegion(const OpenMpRegion&) = delete;
  ~OpenMpRegion();

 private:
  static void help(void* region) noexcept;

  Team& team_;
  const int guests_;
  int seats_[kMaxThreads];  // of OpenMP's threads from number 1 on; 0 where none was free
};

}  // namespace plait
