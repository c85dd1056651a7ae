#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

// All of the emulator's libraries share one device, and export NVIDIA's functions.
#pragma GCC visibility push(default)
#include <cuda.h>

// A stand-in for two GPUs, with NVIDIA's driver and the parts of its libraries that compute. Device memory is
// host memory. A stream runs nothing until it is waited for, so a missing wait shows.
namespace braze::emulator {

inline constexpr int kGpus = 2;
inline constexpr int kProcessors = 132;
inline constexpr int kThreadsPerProcessor = 2048;

struct Work {
  enum class Kind : uint8_t { Kernel, Copy, Fill, Order };

  std::function<void()> run;
  Kind kind = Kind::Kernel;
  double microseconds = 0;
  unsigned cluster = 0;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  uint64_t id;
  bool has_failed = false;
  std::vector<Work> work;
};

struct Stream {
  int gpu = 0;
  bool is_blocking = false;  ///< Whether it takes turns with the default stream.
  std::deque<Work> queued;
  uint64_t started = 0;
  double microseconds = 0;
  std::optional<Capture> capture;
  bool was_polled = false;
};

/// The end of a stream's queue at some moment.
struct Mark {
  Mark() = default;
  explicit Mark(const std::shared_ptr<Stream>& of) : stream(of), position(of->started + of->queued.size()) {}

  bool is_reached() const { return !stream || stream->started >= position; }

  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
};

struct Allocation {
  std::shared_ptr<void> owner;
  size_t bytes = 0;
  int gpu = 0;
  std::byte* start = nullptr;
};

/// A handle that is never used again, so that a stale one is noticed.
uintptr_t next_number();
template <typename Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(next_number());  // NOLINT(performance-no-int-to-ptr)
}

/// Callers hold the mutex.
class Device {
 public:
  static constexpr int kPinned = -1;  ///< In the place of a GPU, for the host's memory.

  static Device& instance();
  /// The GPUs of the calling thread's contexts. The current one is last.
  static std::vector<int>& contexts();
  static int current_gpu() { return contexts().empty() ? 0 : contexts().back(); }
  static CUstreamCaptureMode& thread_capture_mode();

  /// Says why on standard error.
  static CUresult refuse(CUresult status, const std::string& why);
  /// Every later wait fails.
  void fault(const std::string& why, CUresult status = CUDA_ERROR_ILLEGAL_ADDRESS);
  /// Counts a call. Fails if there is no current context, or if a test has asked for that.
  CUresult enter(const char* call, bool needs_context = true);
  bool is_on(std::string_view name) const { return switches.contains(name); }

  /// New memory is full of NaNs.
  std::byte* allocate(size_t bytes, int gpu);
  /// Waits for the GPU first, as the driver does.
  CUresult release(const void* memory);
  /// Null unless one allocation has all of the bytes.
  const Allocation* allocation_of(const void* first, size_t bytes) const;
  bool holds(const void* first, size_t bytes, int gpu = current_gpu()) const;
  CUresult copy(void* target, const void* source, size_t bytes, CUstream handle);
  CUresult fill(void* target, int value, size_t bytes, CUstream handle);

  CUstream create_stream(unsigned flags);
  /// Null for a stale handle. Handle 0 is the current GPU's default stream.
  std::shared_ptr<Stream> find(CUstream handle) const;
  CUresult enqueue(CUstream handle, Work work);
  /// Later work of the stream waits for the mark.
  CUresult order(CUstream handle, const Mark& mark);
  /// Runs what lies before the mark, and nothing else.
  CUresult reach(const Mark& mark);
  /// The first look finds unfinished work as it is. The next runs it, so that a loop ends.
  CUresult poll(const Mark& mark, bool& was_polled);
  void perform(const Work& work);
  CUresult synchronize(CUstream handle);
  CUresult synchronize_gpu(int gpu);

  CUresult begin_capture(CUstream handle, CUstreamCaptureMode mode);
  CUresult end_capture(CUstream handle, std::vector<Work>& work);
  CUresult capture_status(CUstream handle, CUstreamCaptureStatus& status) const;
  /// Fails the captures whose modes forbid the calling thread an unsafe call, if there are any.
  CUresult forbid_in_capture(const char* call);
  /// Fails the capture of this stream, if there is one.
  CUresult forbid_capturing(CUstream handle, const char* call) const;

  /// A graph's ops may be written in Python, so a thread that has to wait lets go of the GIL.
  std::unique_lock<std::recursive_mutex> lock();

  std::recursive_mutex mutex;
  std::map<CUstream, std::shared_ptr<Stream>> streams;
  /// By function. "launch" counts the kernels, copies and fills that have run, with one for each ATen op, and
  /// "bytes" their buffers. "live" counts the objects of Braze's that have yet to be destroyed.
  std::map<std::string, int64_t, std::less<>> counts;
  std::set<std::string, std::less<>> switches;
  std::string failing_call;
  /// The seed and the offset for a captured ATen op, while that runs.
  std::optional<std::array<uint64_t, 2>> captured_draw;
  int architecture = 90;
  bool runs_backward = false;  ///< The order of blocks and threads.
  CUresult failure = CUDA_SUCCESS;

 private:
  Device();
  /// The streams that take turns with this one.
  std::vector<std::shared_ptr<Stream>> partners_of(const Stream& stream) const;

  std::map<const std::byte*, Allocation> allocations_;
  std::array<std::shared_ptr<Stream>, kGpus> default_streams_;
};

}  // namespace braze::emulator
#pragma GCC visibility pop

#define ATTEMPT(call) \
  if (const CUresult attempted = (call); attempted != CUDA_SUCCESS) return attempted
#define LOCK() const auto lock = braze::emulator::Device::instance().lock()
