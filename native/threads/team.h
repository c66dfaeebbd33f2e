// The threads that work on one call.
//
// A team has a fixed number of seats, which is how a call's cap on threads holds. The caller has
// seat 0, and pool workers take the others while there is work. Each seat has a queue of jobs that
// the others steal from, and one parallel loop. A team lives as long as its pool and serves call
// after call, so the end of a call never waits for a worker to leave.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "memory/list.h"
#include "threads/loop.h"
#include "threads/waiting.h"

namespace plait {

inline constexpr int kMaxThreads = 512;

class Pool;

struct Job {
  void (*run)(Job& job, int seat) noexcept = nullptr;
  Links<Job> links;
};

// A job that is worth only a thread with nothing else to do, and that its owner may take back.
struct Proposal : Job {
  int seat = 0;
  bool is_listed = false;  // under that seat's lock
};

using JobList = List<Job, &Job::links>;

class Team {
 public:
  Team(Pool& pool, int width, Team* next);

  int width() const { return static_cast<int>(seats_.size()); }
  Team* next() const { return next_; }

  // For the thread in `seat`.
  void parallel_for(int seat, LoopBody body, int64_t count, int shares, int64_t min_chunk);
  void push(int seat, Job& job);
  void push_to_caller(Job& job);  // no other thread will take it

  // A proposal does not keep the call in flight, so its owner must come to withdraw it. That
  // returns false if a thread has taken it.
  void propose(int seat, Proposal& proposal);
  bool withdraw(Proposal& proposal);

  // `promise` keeps the call in flight until some thread, in the team or not, calls `fulfil`.
  void promise();
  void fulfil(Job& job);

  // For the caller: works until every job has finished, calling `poll` every so often.
  void drain(const std::function<void()>& poll);

  // For the pool.
  bool try_open();
  void close();
  int helpers_wanted() const;
  int take_seat(int worker);  // returns 0 if none is free
  void serve(int seat, int worker);
  void leave_seat(int seat);

  // A guest is a thread from outside the pool. It keeps its seat until it is dismissed, and sleeps
  // there when idle, since it would otherwise go back to spinning for its own library.
  void invite_guests() { has_guests_.store(true); }
  void serve_as_guest(int seat, int rank);
  void dismiss_guests();

 private:
  struct Seat {
    explicit Seat(int width) : loop(width) {}

    Loop loop;
    std::atomic<bool> taken{false};
    std::atomic<int> queued{0};    // the length of `jobs`, to be read without the lock
    std::atomic<int> proposed{0};  // likewise, of `proposals`
    std::mutex mutex;
    JobList jobs;
    JobList proposals;
    Parker guest;
  };

  void announce();
  void wake_guests();
  Job* take_job(int seat);
  Job* take_errand();
  Job* take_proposal(int seat);
  bool work(int seat);

  Pool& pool_;
  Team* const next_;
  std::vector<std::unique_ptr<Seat>> seats_;
  std::atomic<int> vacancies_;
  std::atomic<bool> open_{false};
  std::atomic<bool> has_guests_{false};
  std::atomic<int> sleeping_guests_{0};
  // Changes whenever work appears. An idle member spins on this alone.
  alignas(kApart) std::atomic<uint64_t> news_{0};
  alignas(kApart) std::atomic<int64_t> unfinished_jobs_{0};
  std::atomic<int> errand_count_{0};
  JobList errands_;  // the caller's own jobs, under the lock of seat 0
  Parker caller_;
};

}  // namespace plait
