// Atomics are sequentially consistent because the workers' Parkers rely on them.
#include "threads/pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace plait {
namespace {

constinit std::atomic<int> configured_threads{0};
constinit std::mutex current_mutex;
// Never destroyed: at exit a daemon thread may be in a call, and sleeping workers need no farewell.
auto* current = new std::shared_ptr<Pool>;
auto* const worker_cores = new std::vector<int>;  // under the same lock

void abandon_pool_in_child() {
  // Its threads did not survive the fork, so it can be neither used nor joined.
  if (*current) current = new std::shared_ptr<Pool>;
  current_mutex.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { current_mutex.lock(); }, [] { current_mutex.unlock(); }, abandon_pool_in_child);

std::shared_ptr<Pool> current_pool() {
  std::lock_guard lock(current_mutex);
  if (!*current) *current = std::make_shared<Pool>(std::max(thread_count(), 1), *worker_cores);
  return *current;
}

// If the system refuses these cores, the thread keeps those that it inherited.
void confine(std::thread& thread, const std::vector<int>& cores) {
  if (cores.empty()) return;
  std::vector<cpu_set_t> mask(std::ranges::max(cores) / CPU_SETSIZE + 1);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  for (const int core : cores) CPU_SET_S(core, bytes, mask.data());
  pthread_setaffinity_np(thread.native_handle(), bytes, mask.data());
}

}  // namespace

void set_thread_count(int count) {
  std::shared_ptr<Pool> retired;  // declared first, so that it is joined outside the lock
  std::lock_guard lock(current_mutex);
  if (configured_threads.exchange(count) != count) retired = std::move(*current);
}

void set_worker_cores(const std::vector<int>& cores) {
  std::lock_guard lock(current_mutex);
  *worker_cores = cores;
}

void claim_thread_storage() {
  static thread_local bool is_claimed = false;  // the one block has all of this module's variables
  if (is_claimed) return;
  std::current_exception();  // which reads the C++ library's, as a throw does
  is_claimed = true;
}

int thread_count() { return configured_threads.load(); }

Pool::Pool(int threads, const std::vector<int>& cores) : threads_(threads), workers_(threads - 1) {
  try {
    for (int i = 0; i < threads - 1; ++i) {
      workers_[i].thread = std::thread(&Pool::run_worker, this, i);
      pthread_setname_np(workers_[i].thread.native_handle(), "plait-worker");
      confine(workers_[i].thread, cores);
    }
  } catch (const std::exception& error) {
    stop();
    throw ThreadStartError(error.what());
  }
}

Pool::~Pool() {
  stop();
  for (Team* team = teams_.load(); team;) delete std::exchange(team, team->next());
}

void Pool::stop() {
  stopping_.store(true);
  for (Worker& worker : workers_) worker.parker.wake();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
}

Team& Pool::open_team(int width) {
  Team* team = teams_.load();
  while (team && !(team->width() == width && team->try_open())) team = team->next();
  if (!team) {
    std::lock_guard lock(growth_);
    team = new Team(*this, width, teams_.load());
    team->try_open();
    teams_.store(team);
  }
  open_teams_.fetch_add(1);
  return *team;
}

void Pool::close_team(Team& team) {
  team.close();
  // This caller's core is free now, and another call may have a use for it.
  if (open_teams_.fetch_sub(1) > 1) summon(helpers_wanted());
}

void Pool::summon(int count) {
  const int room = std::min(threads_ - 1, threads_ - open_teams_.load());
  for (int i = 0; i < room && count > 0; ++i) {
    if (workers_[i].seated.load()) continue;
    workers_[i].parker.wake();
    --count;
  }
}

int Pool::helpers_wanted() const {
  int count = 0;
  for (Team* team = teams_.load(); team; team = team->next()) count += team->helpers_wanted();
  return count;
}

bool Pool::serve_a_team(int index) {
  if (!has_room_for(index)) return false;
  for (Team* team = teams_.load(); team; team = team->next()) {
    const int seat = team->helpers_wanted() ? team->take_seat(index) : 0;
    if (seat == 0) continue;
    workers_[index].seated.store(true);
    // Two teams may both have counted on this worker. Pass the other's summons on.
    if (open_teams_.load() > 1) summon(helpers_wanted());
    team->serve(seat, index);
    workers_[index].seated.store(false);
    return true;
  }
  return false;
}

void Pool::run_worker(int index) {
  claim_thread_storage();
  const auto has_news = [&] {
    return stopping_.load() || (has_room_for(index) && helpers_wanted() > 0);
  };
  for (Spinner spinner(kSpinBetweenCalls); !stopping_.load();) {
    if (serve_a_team(index)) {
      spinner.restart();
    } else if (!spinner.spin()) {
      workers_[index].parker.sleep_unless(has_news);
      spinner.restart();
    }
  }
}

TeamLease::TeamLease(int width) : pool_(current_pool()), team_(pool_->open_team(width)) {
  // Each caller has OpenMP threads of its own, so concurrent calls share the pool's instead.
  if (width > 1 && OpenMpRegion::is_wanted() && pool_->has_one_caller()) guests_.emplace(team_);
}

TeamLease::~TeamLease() {
  guests_.reset();
  pool_->close_team(team_);
}

}  // namespace plait
