#pragma once

#include "frontend/capture/foreign_memory.h"

namespace braze::internal {

/// Takes all ops of one call, or of one backward pass through it, on one thread. It runs those that cannot
/// wait, and gives the others to its session.
class Recorder {
 public:
  struct Duties {
    Listener* listener = nullptr;
    bool defers = true;  ///< Otherwise the listener gets all ops.
    bool forbids_breaks = false;
    std::optional<size_t> shapes;  ///< A hash of the call's, if the account has asked for one.
  };

  /// Makes a new recorder the current one of this thread, which must have none.
  static std::shared_ptr<Recorder> open(std::shared_ptr<Records> records, const Duties& duties);
  Recorder(std::shared_ptr<Records> records, const Duties& duties);
  /// Runs the pending ops. It is closed even if they throw.
  void close();

  static Recorder* current();
  /// Over all threads.
  static int open_count() { return open_count_.load(std::memory_order_acquire); }
  /// Counts as an open recorder while it lives.
  struct Counted {
    Counted() { ++open_count_; }
    Counted(const Counted&) = delete;
    Counted& operator=(const Counted&) = delete;
    ~Counted() { --open_count_; }
  };

  const std::shared_ptr<Records>& records() const { return records_; }
  const Duties& duties() const { return duties_; }
  const Session& session() const { return *session_; }

  void handle(const OpInfo& called, c10::DispatchKeySet keys, torch::jit::Stack& stack);
  /// The host is about to read or write the storage, and may keep the pointer.
  void before_host_access(c10::StorageImpl* storage);
  /// Braze is about to read the tensor, whose values decide the shapes of results.
  void before_reading_sizes(const at::Tensor& sizes);
  /// The host is about to use a CUDA stream without an op. What `follows_ops` has to come after those
  /// pending.
  void before_stream_work(bool follows_ops);
  /// The call does something that its ops do not tell.
  void obstruct(const std::string& why) const;

 private:
  static void before_fork();
  static void in_child();

  bool takes_gpu_variant(const OpInfo& op, c10::DispatchKeySet keys, const torch::jit::Stack& stack) const;
  void await_other_threads(const Dispatch& call) const;
  void run_opaque(const Dispatch& call, const char* reason);
  void allocate(const Dispatch& call);
  void rebind(const Dispatch& call);
  void defer(const Dispatch& call, bool spans_devices);
  /// `reason` says why it cannot wait. A fallback is counted as one.
  void run_now(const Dispatch& call, const char* reason, bool is_fallback);
  bool depends_on_pending(const Dispatch& call) const;
  /// Returns false if the rest of the call has to run eagerly.
  bool enter_gpu(Dispatch& call);
  /// Runs the pending ops, and leaves all later ones of the call to LibTorch.
  void stop();

  static inline std::atomic<int> open_count_ = 0;

  const std::shared_ptr<Records> records_;
  const Duties duties_;
  const std::shared_ptr<Session> session_;
  std::optional<Counted> counted_;
  /// Null once it is closed, which the engine may do from another thread.
  std::atomic<std::atomic<Recorder*>*> thread_entry_ = nullptr;
  ForeignMemory foreign_;
  std::vector<Fallback> fallbacks_;
  bool has_stopped_ = false;
  /// Once it is set, the processor's ops run at once, and so cannot cut a GPU's record in two.
  bool uses_gpu_ = false;
  GpuSwitches gpu_switches_;
};

}  // namespace braze::internal
