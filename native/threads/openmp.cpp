#include "threads/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <utility>

#include "threads/pool.h"

namespace plait {
namespace {

template <typename Function>
Function* find(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
}

struct Runtime {
  using Start = void(void (*)(void*), void*, unsigned);

  Start* start = find<Start>("GOMP_parallel_start");
  void (*end)() = find<void()>("GOMP_parallel_end");
  int (*thread_number)() = find<int()>("omp_get_thread_num");
  int (*region_threads)() = find<int()>("omp_get_num_threads");
  int (*max_threads)() = find<int()>("omp_get_max_threads");

  bool is_whole() const { return start && end && thread_number && region_threads && max_threads; }
};

const Runtime& runtime() {
  static const Runtime found;
  return found;
}

constinit thread_local bool prefers_openmp = false;
constinit bool is_forked = false;  // written only while the child has one thread

[[maybe_unused]] const int fork_handler =
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });

}  // namespace

bool prefer_openmp(bool is_preferred) { return std::exchange(prefers_openmp, is_preferred); }

bool OpenMpRegion::is_wanted() {
  return prefers_openmp && !is_forked && runtime().is_whole() && runtime().max_threads() > 1;
}

// Seats are taken here, so that no pool worker is woken for one whose guest is on the way.
OpenMpRegion::OpenMpRegion(Team& team)
    : team_(team), guests_(std::min(team.width(), runtime().max_threads()) - 1) {
  for (int i = 0; i < guests_; ++i) seats_[i] = team.take_seat(i);
  team.invite_guests();
  // All of its threads, even for a narrower team: a smaller region would end the others.
  runtime().start(help, this, 0);
  for (int i = runtime().region_threads() - 1; i < guests_; ++i) {
    if (seats_[i]) team.leave_seat(seats_[i]);
  }
}

OpenMpRegion::~OpenMpRegion() {
  team_.dismiss_guests();
  runtime().end();
}

void OpenMpRegion::help(void* region) noexcept {
  const auto& self = *static_cast<const OpenMpRegion*>(region);
  const int guest = runtime().thread_number() - 1;
  if (guest >= self.guests_ || !self.seats_[guest]) return;
  claim_thread_storage();
  self.team_.serve_as_guest(self.seats_[guest], guest);
}

}  // namespace plait
