#pragma once

#include <cuda.h>
#include <functional>
#include <map>
#include <string>
#include <vector>

// A stand-in for a GPU, with NVIDIA's driver and the parts of its libraries that compute. Device memory is
// host memory. A stream runs nothing until it is waited for, so a missing wait shows. One thread may use it
// at a time.
namespace braze::emulator {

using Work = std::function<void()>;

struct Stream {
  std::vector<Work> queued;
  bool is_capturing = false;
  bool capture_failed = false;
  std::vector<Work> captured;
};

class Device {
 public:
  static Device& instance();

  /// Says why on standard error.
  static CUresult refuse(CUresult status, const std::string& why);
  /// Every later wait fails.
  void fault(const std::string& why);

  bool holds(const void* first, size_t bytes) const;
  CUresult enqueue(CUstream stream, Work work);
  /// Fails the captures under way, if there are any.
  CUresult forbid_in_capture(const char* call);

  /// Counts a call. Fails if there is no current context, or if a test has asked for that.
  CUresult enter(const char* call, bool needs_context = true);

  std::map<const std::byte*, std::vector<std::byte>> allocations;
  std::map<CUstream, Stream> streams;
  /// By function. "live" counts the objects that have yet to be destroyed.
  std::map<std::string, int64_t, std::less<>> counts;
  std::string failing_call;
  int current_contexts = 0;
  int architecture = 90;
  bool runs_backward = false;  ///< The order of blocks and threads.
  bool has_fault = false;
};

}  // namespace braze::emulator
