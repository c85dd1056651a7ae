// Internal: what Braze needs from a language whose threads share a lock.
#pragma once

#include <braze/internal/flat.h>

namespace braze::internal {

struct Interpreter {
  /// Lets go of the lock. Returns null if this thread did not hold it, or else what `relock` needs.
  void* (*unlock)() = nullptr;
  void (*relock)(void* state) = nullptr;
  /// "file:line" of the user's code that this thread is running, or nothing.
  std::string (*user_line)() = nullptr;
  /// The deleter of a storage that is a slice of another, which is its context.
  c10::DeleterFnPtr slice_deleter = nullptr;
};

/// The interpreter must live as long as the process.
BRAZE_EXPORT void set_interpreter(const Interpreter* interpreter);

}  // namespace braze::internal
