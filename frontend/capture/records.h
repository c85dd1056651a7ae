#pragma once

#include <braze/options.h>

#include "frontend/capture/account.h"
#include "frontend/capture/ledger.h"
#include "frontend/capture/tree.h"
#include "frontend/support/fork.h"
#include "frontend/support/settings.h"

namespace braze::internal {

class ArenaPool;

/// What the sessions of one compiled function share: records, their programs and the ledger. Safe to use from
/// any thread.
class Records {
 public:
  /// Gives the step count of a parameter whose optimizer keeps that outside tensors, or null.
  using StepCountOf = std::function<int64_t*(const at::Tensor& parameter)>;

  explicit Records(Mode mode, StepCountOf step_count_of = nullptr);

  Mode mode() const { return mode_; }
  int64_t* step_count_of(const at::Tensor& parameter) const {
    return step_count_of_ ? step_count_of_(parameter) : nullptr;
  }

  /// False if calls should simply run eagerly.
  bool is_enabled() const { return is_enabled_; }
  /// Before the first call.
  void disable(const std::string& why);

  /// Whether recent calls have mostly had no programs.
  bool is_wary();
  struct Admission {
    bool is_admitted = true;  ///< Whether the call is recorded or followed, rather than run eagerly.
    std::optional<size_t> shapes;
  };
  Admission admit(c10::function_ref<size_t()> hash_shapes, bool is_observed);
  void note_outcome(std::optional<size_t> shapes, const Effort& effort);
  void note_programs(double seconds);

  const std::shared_ptr<Node>& root() const { return tree_.root(); }
  std::shared_ptr<Node> find(Node& parent, const Signature& signature);
  /// Null if the tree is full of records that are in use.
  std::shared_ptr<Node> add(const Signature& signature, Node node);
  /// Notes a record's first run. Returns false if it has run before.
  bool note_run(Node* end, std::span<const SlotMemory> memory);

  /// The program for the record that ends at `end`, compiled now if it has been seen before and that is
  /// likely to pay. Null if LibTorch should run the ops.
  std::shared_ptr<Executable> executable_for(Node* end, std::span<const SlotMemory> memory,
                                             std::span<Number> numbers);

  /// Whether the record will never have a program.
  bool is_left_to_libtorch(const Node& end);

  /// Those that its calls have used.
  Gpus gpus();
  void note_gpu(c10::Device gpu);

  void note_break(Node* end, c10::function_ref<std::string()> describe);
  /// Other threads break in anywhere, and each new place would cost two more graphs. So only a few may.
  bool admits_break_by_other_thread(const Node* end);
  void note_immediate_fallbacks(std::span<const Fallback> fallbacks);
  void add_note(std::string note);

  template <typename Use>
  auto with_ledger(const Use& use) {
    const std::scoped_lock lock(mutex_);
    return use(ledger_);
  }

 private:
  std::shared_ptr<Executable> find_executable(Node* end, const Liveness& liveness);
  bool affords_compile(const Node* end);
  void evict_records();
  std::shared_ptr<Executable> compile(Node* end, std::span<const SlotMemory> memory,
                                      std::span<Number> numbers, const Liveness& liveness);
  /// Returns false if the note was there already.
  bool leave_to_libtorch(Node* end, const std::string& note);

  const Mode mode_;
  const StepCountOf step_count_of_;
  const Settings settings_ = Settings::from_environment(mode_ == Mode::MaxAutotune);
  bool is_enabled_ = true;
  std::shared_ptr<ArenaPool> arenas_;
  std::mutex compile_mutex_;
  ForkSafeMutex mutex_;  ///< Guards all below, and the parts of the nodes that change.
  RecordTree tree_;
  Gpus gpus_;
  Ledger ledger_;
  Account account_;
  int breaks_by_other_threads_ = 0;
};

}  // namespace braze::internal
