#pragma once

#include <mutex>
#include <string>

#include <c10/core/StorageImpl.h>

namespace braze::internal {

/// Lets the interpreter's other threads run while this one computes or waits. Does nothing in a C++ program.
class InterpreterUnlocked {
 public:
  InterpreterUnlocked();
  InterpreterUnlocked(const InterpreterUnlocked&) = delete;
  InterpreterUnlocked& operator=(const InterpreterUnlocked&) = delete;
  ~InterpreterUnlocked();

 private:
  void* state_ = nullptr;
};

/// Freeing a tensor can take the interpreter's lock, so nobody may wait for a session while holding that.
template <typename Mutex>
std::unique_lock<Mutex> lock_without_interpreter(Mutex& mutex) {
  std::unique_lock lock(mutex, std::try_to_lock);
  if (!lock.owns_lock()) {
    const InterpreterUnlocked unlocked;
    lock.lock();
  }
  return lock;
}

/// "file:line", or nothing in a C++ program.
std::string user_line();

/// The storage that this one is a slice of, or else itself.
const c10::StorageImpl& whole_storage(const c10::StorageImpl& storage);

}  // namespace braze::internal
