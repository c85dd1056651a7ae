#include "frontend/support/fork.h"

#include <pthread.h>
#include <thread>

#include "frontend/support/interpreter.h"
#include "frontend/support/threads.h"

namespace braze::internal {
namespace {

struct Locks {
  std::shared_mutex compiling;
  std::mutex of_list;
  std::list<std::mutex*> fork_safe;
};

Locks& locks() {
  static auto* const instance = new Locks();
  return *instance;
}

std::atomic<const ForkHandlers*> fork_handlers = nullptr;

/// All or none, since their holders may take them in any order.
bool try_to_lock_all() {
  locks().of_list.lock();
  std::list<std::mutex*>& all = locks().fork_safe;
  const auto busy = std::ranges::find_if_not(all, [](std::mutex* mutex) { return mutex->try_lock(); });
  if (busy == all.end()) return true;
  std::for_each(all.begin(), busy, [](std::mutex* mutex) { mutex->unlock(); });
  locks().of_list.unlock();
  return false;
}

void unlock_all() {
  for (std::mutex* mutex : locks().fork_safe) mutex->unlock();
  locks().of_list.unlock();
}

void before_fork() {
  if (const ForkHandlers* handlers = fork_handlers) handlers->before();
  // The child would wait for them forever. Braze shares work among threads where eager does not yet.
  dismiss_threads();
  lock_without_interpreter(locks().compiling).release();
  while (!try_to_lock_all()) std::this_thread::yield();
}

void in_parent() {
  unlock_all();
  locks().compiling.unlock();
}

void in_child() {
  unlock_all();
  std::construct_at(&locks().compiling);
  if (const ForkHandlers* handlers = fork_handlers) handlers->in_child();
}

// At once, since a child may compile its first function after its parent has used OpenMP.
[[maybe_unused]] const int kRegistered = pthread_atfork(before_fork, in_parent, in_child);

}  // namespace

ForkSafeMutex::ForkSafeMutex() {
  const std::scoped_lock lock(locks().of_list);
  place_ = locks().fork_safe.insert(locks().fork_safe.end(), this);
}

ForkSafeMutex::~ForkSafeMutex() {
  const std::scoped_lock lock(locks().of_list);
  locks().fork_safe.erase(place_);
}

void set_fork_handlers(const ForkHandlers* handlers) { fork_handlers = handlers; }

std::shared_lock<std::shared_mutex> delay_forks() { return std::shared_lock(locks().compiling); }

}  // namespace braze::internal
