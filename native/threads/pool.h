// The process's worker threads. They start on first use, share their cores, and sleep when idle.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "threads/openmp.h"
#include "threads/team.h"
#include "threads/waiting.h"

namespace plait {

// The count includes the caller. Calls in flight finish on the pool that they started with.
void set_thread_count(int count);
int thread_count();  // 0 until it is set

// The cores that the workers of a later pool share. With none, they inherit their starter's.
void set_worker_cores(const std::vector<int>& cores);

// glibc allocates a thread's variables when they are first used, and ends the process if it cannot.
// That must not be as the thread reports that memory has run out.
void claim_thread_storage();

struct ThreadStartError : std::runtime_error {
  using runtime_error::runtime_error;
};

class Pool {
 public:
  Pool(int threads, const std::vector<int>& cores);
  ~Pool();

  Team& open_team(int width);
  void close_team(Team& team);

  // Sees to it that `count` workers are looking for work, as far as there is room.
  void summon(int count);

  // Each caller occupies a core, so workers stand down as concurrent calls arrive.
  bool has_room_for(int worker) const { return worker < threads_ - open_teams_.load(); }
  bool has_one_caller() const { return open_teams_.load() == 1; }

 private:
  struct Worker {
    Parker parker;
    std::atomic<bool> seated{false};
    std::thread thread;
  };

  void run_worker(int index);
  bool serve_a_team(int index);
  int helpers_wanted() const;
  void stop();

  const int threads_;
  std::vector<Worker> workers_;
  std::atomic<Team*> teams_{nullptr};  // a list that only grows, so workers walk it with no lock
  std::mutex growth_;
  std::atomic<bool> stopping_{false};
  alignas(kApart) std::atomic<int> open_teams_{0};
};

// Holds a team open, and its pool alive. Starts the pool if need be, or throws ThreadStartError.
class TeamLease {
 public:
  explicit TeamLease(int width);
  TeamLease(const TeamLease&) = delete;
  ~TeamLease();

  Team& team() const { return team_; }

 private:
  std::shared_ptr<Pool> pool_;
  Team& team_;
  std::optional<OpenMpRegion> guests_;
};

}  // namespace plait
