#include "frontend/support/background.h"

#include <csignal>
#include <deque>
#include <thread>
#include <unistd.h>

#include "frontend/support/fork.h"
#include "runtime/affinity.h"

namespace braze::internal {
namespace {

struct Queue {
  ForkSafeMutex mutex;
  std::deque<std::shared_ptr<Job>> jobs;  ///< The first is in progress.
  /// Of the process whose thread is working on them; zero if none is.
  std::atomic<pid_t> worker = 0;
};

Queue& queue() {
  static auto* const instance = new Queue();
  return *instance;
}

std::shared_ptr<Job> next_job() {
  const std::scoped_lock lock(queue().mutex);
  std::erase_if(queue().jobs, [](const std::shared_ptr<Job>& job) { return job->is_done(); });
  if (!queue().jobs.empty()) return queue().jobs.front();
  queue().worker = 0;
  return nullptr;
}

void work(const runtime::Processors& processors) {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  runtime::run_on(processors);
  while (const std::shared_ptr<Job> job = next_job()) job->finish(/*is_in_background=*/true);
}

/// The compiler must not run while its statics are destroyed.
void wind_down() {
  std::shared_ptr<Job> running;
  {
    const std::scoped_lock lock(queue().mutex);
    if (queue().worker == getpid() && !queue().jobs.empty()) running = queue().jobs.front();
    queue().jobs.clear();
  }
  if (running) running->finish();
}

/// exit() destroys the thread's own variables first, even before statics that a job has made meanwhile.
struct WindsDown {
  ~WindsDown() { wind_down(); }
};

[[maybe_unused]] const bool kLoaderWindsDown = [] {
  thread_local const WindsDown at_exit;
  return true;
}();

}  // namespace

void Job::start() {
  [[maybe_unused]] static const int kAnyThreadWindsDown = std::atexit(wind_down);
  const std::scoped_lock lock(queue().mutex);
  if (is_done()) return;
  if (std::ranges::find(queue().jobs, shared_from_this()) == queue().jobs.end())
    queue().jobs.push_back(shared_from_this());
  if (queue().worker == getpid()) return;
  try {
    std::thread(work, runtime::processors_for_helpers()).detach();
    queue().worker = getpid();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the next call asks again.
  }
}

void Job::finish(bool is_in_background) {
  const auto no_fork = delay_forks();
  const std::scoped_lock lock(working_);
  if (work_) std::exchange(work_, nullptr)(is_in_background);
  is_done_.store(true, std::memory_order_release);
}

void Job::cancel() {
  const auto no_fork = delay_forks();
  const std::scoped_lock lock(working_);
  work_ = nullptr;
  is_done_.store(true, std::memory_order_release);
}

bool is_background_busy() {
  const pid_t worker = queue().worker.load(std::memory_order_relaxed);
  return worker != 0 && worker == getpid();
}

}  // namespace braze::internal
