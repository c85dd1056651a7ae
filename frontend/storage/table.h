#pragma once

#include "frontend/storage/memory.h"

// Who may touch a storage now: which sessions have ops on it pending, and whether its writes are watched. One
// table serves all threads.
namespace braze::internal {

enum class Access : uint8_t { Read, Write };

/// A holder of pending ops.
class PendingWork : public std::enable_shared_from_this<PendingWork> {
 public:
  virtual ~PendingWork() = default;

  /// Runs them if they conflict with this access; for a null storage, in any case. Any thread may call it.
  virtual void run_before(const c10::StorageImpl* storage, Access access) = 0;
};

/// A write also ends a watch.
void mark_pending(c10::StorageImpl& storage, PendingWork& work, Access access);
void unmark_pending(const c10::StorageImpl* storage, const PendingWork& work);

/// Runs the pending ops that have to come before this access, but for those of `own`. It waits for other
/// threads, so the caller must hold no session's lock: the other may be waiting for that.
void await_pending(const c10::StorageImpl* storage, Access access, const PendingWork* own = nullptr);
/// The same for a pointer that may or may not be written through. Pending reads wait until that is known.
void await_pending_for_pointer(c10::StorageImpl& storage, const PendingWork* own);
void await_all_pending();
/// In a forked child, whose other threads are gone.
void forget_all_pending();

/// Gives a copy-on-write storage its own memory, and ends a watch for a write. Throws if the storage holds no
/// value.
void settle(c10::StorageImpl& storage, Access access = Access::Read);

/// Names the time since watch() was called, if nobody has asked the storage for a writable pointer in it.
/// Zero otherwise.
uint64_t serial_of_watch(const c10::StorageImpl& storage);
/// Returns the serial, or zero if the storage cannot be watched now.
uint64_t watch(c10::StorageImpl& storage);

/// While it lives, this thread's accesses are Braze's own: they wait for nobody, and the data hooks are off.
class OwnAccess {
 public:
  OwnAccess() : was_on_(std::exchange(is_on_, true)) {}
  OwnAccess(const OwnAccess&) = delete;
  OwnAccess& operator=(const OwnAccess&) = delete;
  ~OwnAccess() { is_on_ = was_on_; }

  static bool is_on() { return is_on_; }

 private:
  static inline thread_local bool is_on_ = false;
  bool was_on_;
};

}  // namespace braze::internal
