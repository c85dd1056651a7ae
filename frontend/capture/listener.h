#pragma once

#include "frontend/capture/describe.h"

namespace braze::internal {

/// Takes the ops of a session in place of the records, and runs each at once.
class Listener {
 public:
  virtual ~Listener() = default;

  /// Composites have been taken apart, and the recorder is off.
  virtual void handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) = 0;
  virtual void before_host_access(c10::StorageImpl* storage) = 0;

  /// Hears all that `body` does on this thread.
  void listen(c10::function_ref<void()> body);
};

}  // namespace braze::internal
