#pragma once

#include <mutex>
#include <string>

#include <braze/internal/visibility.h>
#include <c10/core/StorageImpl.h>

namespace braze::internal {

/// What Braze needs from a language whose threads share a lock.
struct Interpreter {
  /// Lets go of the lock. Returns null if this thread did not hold it, or else what `relock` needs.
  void* (*unlock)() = nullptr;
  void (*relock)(void* state) = nullptr;
  std::string (*user_line)() = nullptr;
  bool (*is_in_optimizer)() = nullptr;
  /// The deleter of a storage that is a slice of another, which is its context.
  c10::DeleterFnPtr slice_deleter = nullptr;
};

/// The interpreter must live as long as the process.
BRAZE_EXPORT void set_interpreter(const Interpreter* interpreter);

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

/// " (file:line)" of the user's code that this thread is running, or nothing in a C++ program.
BRAZE_EXPORT std::string at_user_line();

/// Whether the interpreter is running the code of one of PyTorch's own optimizers, rather than any that this
/// calls.
bool is_in_optimizer();

/// The storage that this one is a slice of, or else itself.
const c10::StorageImpl& whole_storage(const c10::StorageImpl& storage);

}  // namespace braze::internal
