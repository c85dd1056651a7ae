#pragma once

#include <braze/internal/flat.h>

#include "frontend/capture/describe.h"

namespace braze::internal {

class Executable;

/// Hears what a call does, in the order in which it happens, and on the call's own thread.
class Listener {
 public:
  virtual ~Listener() = default;

  /// Runs an op that is not deferred. Composites have been taken apart, and the recorder is off.
  virtual void handle(const OpInfo& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) = 0;
  virtual void before_host_access(c10::StorageImpl* storage) = 0;

  /// Those that the host has taken from tensors so far.
  virtual std::span<const HostNumber> values_read() const { return {}; }

  // A listener that takes all ops in handle() hears none of these.

  /// The call has done something that its ops do not tell.
  virtual void obstruct(const std::string& /*why*/) {}
  /// Whether it still has a use for a program of the call's exact shapes.
  virtual bool wants_program() const { return false; }
  /// Another thread has run the pending ops.
  virtual void note_disturbance() {}
  /// The arguments of any op, even a view.
  virtual void see(Arguments /*arguments*/) {}
  virtual void note_allocation(const at::Tensor& /*tensor*/) {}
  virtual void note_snapshot(const at::Tensor& /*source*/, const at::Tensor& /*copy*/) {}
  /// Before the op is matched, and then for each of its results.
  virtual void note_deferred(const OpInfo& /*op*/, Arguments /*arguments*/) {}
  virtual void note_result(c10::StorageImpl* /*storage*/) {}
  /// Calls `take`, which moves the GPU's generator on.
  virtual void note_draw(c10::Device /*gpu*/, const Draw& /*draw*/, c10::function_ref<void()> take) {
    take();
  }
  /// The storage is a copy of one of the program's numbers.
  virtual void note_number(size_t /*number*/, c10::StorageImpl* /*copy*/) {}
  virtual void note_program(const Record& /*record*/, const std::shared_ptr<Executable>& /*executable*/,
                            std::span<const SlotMemory> /*memory*/, std::span<const Number> /*numbers*/) {}

  /// An op that cannot wait has flushed the pending ones. note_program() has come first, if they had one.
  virtual void note_pause() {}

  /// Runs `body` with no op deferred: handle() gets them all, views too.
  void listen(c10::function_ref<void()> body);
};

}  // namespace braze::internal
