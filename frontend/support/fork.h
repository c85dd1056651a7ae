#pragma once

#include <list>
#include <mutex>
#include <shared_mutex>

// A forked child has only the thread that forked it, so nothing may be left to the others.
namespace braze::internal {

/// A mutex that no thread holds at a fork. Its holder must wait for nothing but another of its kind: not for
/// a session, and not for the interpreter, which even copying or freeing a tensor may need.
class ForkSafeMutex : public std::mutex {
 public:
  ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
  ~ForkSafeMutex();

 private:
  std::list<std::mutex*>::iterator place_;
};

/// What the floors above do about their pending ops.
struct ForkHandlers {
  void (*before)() = nullptr;
  void (*in_child)() = nullptr;
};

/// They must live as long as the process.
void set_fork_handlers(const ForkHandlers* handlers);

/// A child would inherit the compiler's locks, with no thread to release them.
std::shared_lock<std::shared_mutex> delay_forks();

}  // namespace braze::internal
