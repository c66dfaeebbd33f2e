// Atomics with no stated order are sequentially consistent because a Parker relies on them.
#include "threads/team.h"

#include <utility>

#include "threads/pool.h"

namespace plait {

Team::Team(Pool& pool, int width, Team* next) : pool_(pool), next_(next), vacancies_(width - 1) {
  for (int i = 0; i < width; ++i) seats_.push_back(std::make_unique<Seat>(width));
}

void Team::announce() {
  news_.fetch_add(1);
  caller_.wake();
  wake_guests();
  // A worker that gives up its seat after this load looks for work before it sleeps.
  if (const int vacancies = vacancies_.load()) pool_.summon(vacancies);
}

void Team::wake_guests() {
  if (sleeping_guests_.load() == 0) return;
  for (const auto& seat : seats_) seat->guest.wake();
}

void Team::parallel_for(int seat, LoopBody body, int64_t count, int shares, int64_t min_chunk) {
  Loop& loop = seats_[seat]->loop;
  loop.start(body, count, shares, min_chunk);
  announce();
  loop.work(seat);
  loop.join();
}

void Team::push(int seat, Job& job) {
  promise();
  Seat& own = *seats_[seat];
  {
    std::lock_guard lock(own.mutex);
    own.jobs.push_back(&job);
    own.queued.fetch_add(1, std::memory_order_relaxed);
  }
  announce();
}

void Team::push_to_caller(Job& job) {
  promise();
  {
    std::lock_guard lock(seats_[0]->mutex);
    errands_.push_back(&job);
    errand_count_.fetch_add(1, std::memory_order_relaxed);
  }
  news_.fetch_add(1);
  caller_.wake();
}

void Team::propose(int seat, Proposal& proposal) {
  Seat& own = *seats_[proposal.seat = seat];
  {
    std::lock_guard lock(own.mutex);
    proposal.is_listed = true;
    own.proposals.push_back(&proposal);
    own.proposed.fetch_add(1, std::memory_order_relaxed);
  }
  announce();
}

bool Team::withdraw(Proposal& proposal) {
  Seat& owner = *seats_[proposal.seat];
  std::lock_guard lock(owner.mutex);
  if (!std::exchange(proposal.is_listed, false)) return false;
  owner.proposals.remove(&proposal);
  owner.proposed.fetch_sub(1, std::memory_order_relaxed);
  return true;
}

// Relaxed: the thread is the caller or is inside a job, so `drain` cannot return meanwhile.
void Team::promise() { unfinished_jobs_.fetch_add(1, std::memory_order_relaxed); }

void Team::fulfil(Job& job) {
  // Once the job can be taken, the call may end and the pool go. So announce under the lock.
  Seat& first = *seats_[0];
  std::lock_guard lock(first.mutex);
  first.jobs.push_back(&job);
  first.queued.fetch_add(1, std::memory_order_relaxed);
  announce();
}

Job* Team::take_errand() {
  std::lock_guard lock(seats_[0]->mutex);
  errand_count_.fetch_sub(1, std::memory_order_relaxed);
  return errands_.pop_front();
}

Job* Team::take_job(int seat) {
  if (seat == 0 && errand_count_.load(std::memory_order_relaxed) != 0) return take_errand();
  for (int step = 0; step < width(); ++step) {
    Seat& victim = *seats_[(seat + step) % width()];
    if (victim.queued.load(std::memory_order_relaxed) == 0) continue;
    std::lock_guard lock(victim.mutex);
    // The newest job's inputs are in its own seat's cache, so thieves take the oldest.
    if (Job* job = step == 0 ? victim.jobs.pop_back() : victim.jobs.pop_front()) {
      victim.queued.fetch_sub(1, std::memory_order_relaxed);
      return job;
    }
  }
  return take_proposal(seat);
}

// The oldest, which in a recursion has the most work behind it.
Job* Team::take_proposal(int seat) {
  for (int step = 0; step < width(); ++step) {
    Seat& owner = *seats_[(seat + step) % width()];
    if (owner.proposed.load(std::memory_order_relaxed) == 0) continue;
    std::lock_guard lock(owner.mutex);
    if (auto* proposal = static_cast<Proposal*>(owner.proposals.pop_front())) {
      proposal->is_listed = false;
      owner.proposed.fetch_sub(1, std::memory_order_relaxed);
      promise();  // the call is still in flight, as the owner has yet to withdraw it
      return proposal;
    }
  }
  return nullptr;
}

// Jobs come before loops: a loop has a thread on it already, and a queued job has none.
bool Team::work(int seat) {
  if (Job* job = take_job(seat)) {
    job->run(*job, seat);
    if (unfinished_jobs_.fetch_sub(1) == 1) caller_.wake();
    return true;
  }
  for (const auto& owner : seats_) {
    if (owner->loop.work(seat)) return true;
  }
  return false;
}

void Team::drain(const std::function<void()>& poll) {
  while (unfinished_jobs_.load() != 0) {
    const uint64_t seen = news_.load();
    const auto has_news = [&] { return news_.load() != seen || unfinished_jobs_.load() == 0; };
    if (!work(0)) {
      for (Spinner spinner(kSpinInCall); !has_news() && spinner.spin();) continue;
      while (!has_news()) {
        caller_.sleep_unless(has_news, kLongestNap);
        poll();
      }
    }
    poll();
  }
}

bool Team::try_open() { return !open_.load() && !open_.exchange(true); }

void Team::close() { open_.store(false); }

int Team::helpers_wanted() const {
  const int vacancies = vacancies_.load();
  if (vacancies == 0 || !open_.load()) return 0;
  news_.load();  // makes all work that has been announced visible to the relaxed loads below
  for (const auto& seat : seats_) {
    const bool has_jobs = seat->queued.load(std::memory_order_relaxed) != 0 ||
                          seat->proposed.load(std::memory_order_relaxed) != 0;
    if (has_jobs || seat->loop.has_unclaimed()) return vacancies;
  }
  return 0;
}

int Team::take_seat(int worker) {
  // A worker tries the same seat first each time, and so gets the same share of each loop.
  const int helpers = width() - 1;
  for (int step = 0; step < helpers; ++step) {
    const int seat = 1 + (worker + step) % helpers;
    if (!seats_[seat]->taken.exchange(true)) {
      vacancies_.fetch_sub(1);
      return seat;
    }
  }
  return 0;
}

void Team::serve(int seat, int worker) {
  const auto is_needed = [&] { return open_.load() && pool_.has_room_for(worker); };
  while (is_needed()) {
    const uint64_t seen = news_.load();
    if (work(seat)) continue;
    Spinner spinner(kSpinInCall);
    while (news_.load() == seen && is_needed() && spinner.spin()) continue;
    if (news_.load() == seen) break;
  }
  leave_seat(seat);
}

void Team::leave_seat(int seat) {
  vacancies_.fetch_add(1);
  seats_[seat]->taken.store(false);
}

void Team::serve_as_guest(int seat, int rank) {
  const auto is_needed = [&] { return has_guests_.load() && pool_.has_room_for(rank); };
  while (is_needed()) {
    const uint64_t seen = news_.load();
    if (work(seat)) continue;
    const auto has_news = [&] { return news_.load() != seen || !is_needed(); };
    for (Spinner spinner(kSpinInCall); !has_news() && spinner.spin();) continue;
    if (has_news()) continue;
    sleeping_guests_.fetch_add(1);
    while (!has_news()) seats_[seat]->guest.sleep_unless(has_news);
    sleeping_guests_.fetch_sub(1);
  }
  leave_seat(seat);
}

void Team::dismiss_guests() {
  has_guests_.store(false);
  wake_guests();
}

}  // namespace plait
