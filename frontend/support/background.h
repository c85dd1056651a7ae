#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

namespace braze::internal {

/// Work that one thread of the process does in turn, unless somebody needs it sooner. A fork or an exit waits
/// for the job in progress. No caller may hold the interpreter's lock, and the work must not need it.
class Job : public std::enable_shared_from_this<Job> {
 public:
  /// `work` does not throw. It is told whether it runs in the background.
  explicit Job(std::function<void(bool)> work) : work_(std::move(work)) {}

  /// Queues it, unless it is queued or done. A forked child has to ask again.
  void start();
  bool is_done() const { return is_done_.load(std::memory_order_acquire); }
  /// Does it now, or waits for the thread that does.
  void finish(bool is_in_background = false);
  /// Drops it, or waits if it has begun.
  void cancel();

 private:
  std::function<void(bool)> work_;
  std::mutex working_;
  std::atomic<bool> is_done_ = false;
};

/// Whether the background thread is taking a core.
bool is_background_busy();

}  // namespace braze::internal
