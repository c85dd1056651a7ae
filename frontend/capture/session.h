#pragma once

#include <thread>

#include "frontend/capture/listener.h"
#include "frontend/capture/records.h"
#include "frontend/execution/undo_log.h"
#include "frontend/storage/table.h"
#include "runtime/stopwatch.h"

namespace braze::internal {

/// One call of an op, with its arguments on top of the stack.
struct Dispatch {
  const OpInfo& op;
  c10::DispatchKeySet keys;
  torch::jit::Stack& stack;
  /// Where it computes, and under which switches there.
  c10::Device device = c10::kCPU;
  GpuSwitches gpu_switches;

  Arguments arguments() const { return torch::jit::last(stack, op.argument_count); }
};

/// Matches the ops of one call against its function's records, and flushes them.
///
/// It follows the records and the patterns op by op, handing out placeholders and leaving the work pending.
/// From the first op that no record has, it runs the ops for real and records them. A flush ends either kind
/// of run, and the next op starts again from the root of the tree.
///
/// Other threads flush it when they need its tensors, so its own thread holds lock() for any other use.
class Session final : public PendingWork {
 public:
  struct Match {
    enum class Outcome : uint8_t {
      Taken,        ///< The results are on the stack.
      RunsAtOnce,   ///< The record has ended, and the op is still to run.
      PrecedesGpu,  ///< The same, since an earlier call went on to a GPU from here.
      TreeIsFull,   ///< The results are on the stack, but no more ops can be recorded.
    };
    Outcome outcome = Outcome::Taken;
    const char* reason = nullptr;  ///< Why LibTorch computes it; null if that is to raise its error.
  };

  Session(std::shared_ptr<Records> records, Listener* listener, bool forbids_breaks);

  /// Throws the error of an op that has failed while another thread ran it.
  std::unique_lock<std::recursive_mutex> lock();
  /// Runs the op for real, without the lock: its kernel may have to wait for another session.
  void unlocked(c10::function_ref<void()> run);

  Match match(const Dispatch& call);
  /// Ends the record early. `cause` is null if that is no graph break, as for an error.
  void flush(const char* cause, const OpInfo* op = nullptr);
  /// The same for an op that needs the pending values, after which a replay can go on.
  void pause(const char* cause, const OpInfo& op);
  /// The tensor's one value, if that needs no flush. See foresight.h.
  std::optional<c10::Scalar> foresee(const at::Tensor& scalar) const;
  /// Ends the last record. Takes the lock itself.
  void finish();
  void run_before(const c10::StorageImpl* storage, Access access) override;

  const SlotTable& slots() const { return slots_; }
  bool is_empty() const { return node_->depth == 0; }
  void note_allocation(c10::StorageImpl* storage);
  /// An op is about to write the counter at once. A pending op that fails will undo that.
  void save_counter(const at::Tensor& counter);

  /// That of the pending ops, if they are on a GPU.
  const std::optional<c10::Stream>& stream() const { return stream_; }
  void set_stream(std::optional<c10::Stream> stream);
  /// Later calls will run this record's ops at once, since a GPU's op follows them.
  void note_gpu_follows();

  void note_size_from_values() { effort_.has_sizes_from_values = true; }

  bool ran_kernels() const { return ran_kernels_; }
  const Effort& effort() const { return effort_; }
  /// Whether another thread has run its pending ops.
  bool is_disturbed() const { return is_disturbed_; }

 private:
  bool is_following() const { return !recording_ && node_->depth > 0; }
  void make_room();
  /// The node that follows for the signature: in the tree if it has one, or else in a pattern.
  std::shared_ptr<Node> find_next();
  /// Moves from a pattern to the tree. Returns false if that is full.
  bool leave_patterns();
  void follow(const Dispatch& call, std::shared_ptr<Node> next);
  Match record(const Dispatch& call, size_t first_number, std::vector<IndexRange> checked_indices);
  void advance(std::shared_ptr<Node> node);
  template <typename Work>
  auto ending_record_on_error(const Work& work);
  void run_in_libtorch(const Node& end, std::span<const SlotMemory> memory,
                       void (*note_result_bytes)(size_t) = nullptr);
  void catch_up();
  void break_graph(const char* cause, const OpInfo* op);
  void end_record(const char* cause, const OpInfo* op);
  void run_record(const char* cause, const OpInfo* op);
  void join_stream();
  void unmark();
  /// Null on any other thread.
  Listener* listener() const { return std::this_thread::get_id() == thread_ ? listener_ : nullptr; }

  const std::shared_ptr<Records> records_;
  Listener* listener_;
  const bool forbids_breaks_;
  const std::thread::id thread_ = std::this_thread::get_id();
  std::recursive_mutex mutex_;

  std::shared_ptr<Node> node_;
  std::vector<Fit> fits_;  ///< If the node is symbolic, it belongs to the first.
  bool recording_ = false;
  SlotTable slots_;
  std::vector<Number> numbers_;
  Signature signature_;
  UndoLog counters_;
  runtime::Stopwatch host_time_;  ///< Since the first pending op.
  Forerunner forerunner_;         ///< It reads the slots' memory, and so goes before them.
  std::optional<c10::Stream> stream_;
  /// The node that has foretold a GPU, until an op there bears it out.
  std::shared_ptr<Node> omen_;

  bool ran_kernels_ = false;
  Effort effort_;
  bool is_disturbed_ = false;
  std::exception_ptr failure_;
};

}  // namespace braze::internal
