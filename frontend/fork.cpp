#include "frontend/fork.h"

#include <pthread.h>

#include "frontend/capture/session.h"
#include "frontend/interpreter.h"

namespace braze::internal {
namespace {

std::shared_mutex& compiling() {
  static auto* const mutex = new std::shared_mutex();
  return *mutex;
}

void before_fork() {
  try {
    // A worker never returns from the call, and OpenMP's threads do not follow it.
    if (Session* session = Session::current()) session->stop();
  } catch (const std::exception& error) {
    TORCH_WARN("Braze: a pending op failed before a fork: ", error.what());
  }
  lock_without_interpreter(compiling()).release();
}

}  // namespace

void prepare_for_forks() {
  [[maybe_unused]] static const int kRegistered =
      pthread_atfork(before_fork, [] { compiling().unlock(); }, [] { std::construct_at(&compiling()); });
}

std::shared_lock<std::shared_mutex> delay_forks() { return std::shared_lock(compiling()); }

}  // namespace braze::internal
