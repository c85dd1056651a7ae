#pragma once

#include <braze/options.h>

#include "frontend/capture/account.h"
#include "frontend/capture/forerunner.h"
#include "frontend/capture/ledger.h"
#include "frontend/capture/variety.h"
#include "frontend/patterns/families.h"
#include "frontend/support/fork.h"
#include "frontend/support/settings.h"

namespace braze::internal {

class ArenaPool;
struct CompileRequest;
struct Order;

/// What the sessions of one compiled function share: records, their programs and the ledger. Safe to use from
/// any thread.
class Records {
 public:
  /// Gives the step count of a parameter whose optimizer keeps that outside tensors, or null.
  using StepCountOf = std::function<int64_t*(const at::Tensor& parameter)>;

  /// For `dynamic`, see Options.
  explicit Records(Mode mode, std::optional<bool> dynamic = std::nullopt,
                   StepCountOf step_count_of = nullptr);
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  ~Records();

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
  /// Whether shapes change so much that observing a call for a replay would most likely be in vain.
  bool is_restless();
  /// Whether the last call was like the one before.
  bool is_repeating();
  struct Admission {
    bool is_admitted = true;  ///< Whether the call is recorded or followed, rather than run eagerly.
    std::optional<size_t> shapes;
  };
  /// `sizes` gives those of the call's arguments.
  Admission admit(c10::function_ref<ir::Dims()> sizes, bool is_observed);
  void note_outcome(std::optional<size_t> shapes, const Effort& effort);
  void note_programs(double seconds);

  /// A backward pass outside a call has gone through its result. An ordinary one builds no graph.
  void note_backward(bool is_ordinary) {
    (is_ordinary ? has_ordinary_backward_ : has_other_backward_) = true;
  }
  bool has_ordinary_backward() const { return has_ordinary_backward_; }
  bool has_other_backward() const { return has_other_backward_; }

  const std::shared_ptr<Node>& root() const { return tree_.root(); }
  std::shared_ptr<Node> find(Node& parent, const Signature& signature);
  /// Null if the tree is full of records that are in use.
  std::shared_ptr<Node> add(const Signature& signature, Node node);
  /// Notes a record's first run. Returns false if it has run before.
  bool note_run(const std::shared_ptr<Node>& end, std::span<const SlotMemory> memory);

  /// The patterns, before their first op.
  std::vector<Fit> start_fits();
  /// Takes a new record as a sample of its family. Returns whether that gave a pattern.
  bool generalize(const std::shared_ptr<Node>& end);
  /// Adds the first ops of a pattern to the tree, with the fit's sizes. Null if that is full.
  std::shared_ptr<Node> make_exact(const Fit& fit, size_t depth);

  /// Pending ops that are about to run.
  struct Ending {
    std::shared_ptr<Node> end;  ///< In the tree if they have matched there, or else in the first fit.
    std::span<const Fit> fits;
    std::span<const SlotMemory> memory;
    std::span<Number> numbers;
    bool is_observed = false;
  };
  struct Choice {
    std::shared_ptr<Executable> executable;  ///< Null if LibTorch should run the ops.
    std::shared_ptr<Node> end;
    ir::Ints symbols;
    bool is_awaited = false;  ///< Whether a program is on its way.
    std::shared_ptr<Pattern> pattern;
  };
  /// Has one compiled if the ops have been seen before and that is likely to pay.
  Choice choose_program(const Ending& ending);
  /// For a record with this first op. Empty unless a head start is likely to pay.
  Forecast forecast(const Node& first, std::span<const Fit> fits);
  /// After the choice has run.
  void note_times(const Choice& choice, double host_seconds, double program_seconds);
  /// Until the programs that are on their way have come.
  void wait();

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
  /// Compiled code rounds differently from eager's, so nothing may then go by the clock.
  static bool is_exact() { return at::globalContext().deterministicAlgorithms(); }
  void evict_records();
  std::set<int64_t> freed_sizes(const Node& end);

  // These three need the lock.
  const CompiledGraph* find_graph(Node& end, const Liveness& liveness, ir::Ints symbols = {},
                                  int64_t weight = 0);
  bool should_wait() const;
  std::string tell_apart(const Order& order) const;

  std::shared_ptr<Executable> find_exact(Node& end, const Liveness& liveness);
  Choice find_symbolic(const Ending& ending, const Liveness& liveness, bool& is_far_heavier);
  /// No caller waits for a program that `is_optional`.
  Choice choose_exact(const Ending& ending, const std::shared_ptr<Node>& end, const Liveness& liveness,
                      bool is_optional);
  Choice choose_symbolic(const Ending& ending, const Liveness& liveness);
  bool affords_compile(const Node& end);
  /// But for what only a compile at once has: the tensors, and the numbers.
  CompileRequest request_for(const Order& order, std::span<const SlotMemory> memory);
  /// Returns whether it is left in progress.
  bool place(const Order& wanted, std::span<const SlotMemory> memory, bool waits);
  void collect_orders();
  void install(const Order& order);
  /// Returns false if the note was there already.
  bool leave_to_libtorch(Node& end, const std::string& note);

  const Mode mode_;
  const std::optional<bool> dynamic_;
  const StepCountOf step_count_of_;
  std::atomic<bool> has_ordinary_backward_ = false;
  std::atomic<bool> has_other_backward_ = false;
  const Settings settings_ = Settings::from_environment(mode_ == Mode::MaxAutotune);
  bool is_enabled_ = true;
  std::shared_ptr<ArenaPool> arenas_;
  std::mutex compile_mutex_;
  std::mutex collect_mutex_;
  std::atomic<bool> has_orders_ = false;
  std::atomic<bool> has_patterns_ = false;
  std::atomic<bool> decodes_ = false;
  std::atomic<bool> has_forecasts_ = false;
  ForkSafeMutex mutex_;  ///< Guards all below, and the parts of the nodes that change.
  RecordTree tree_;
  Families families_;
  ir::Dims argument_sizes_;  ///< Of the last call, if all sizes are to be symbolic.
  std::vector<std::shared_ptr<Order>> orders_;
  std::deque<std::pair<int64_t, std::weak_ptr<const Node>>> recent_graphs_;
  Gpus gpus_;
  Ledger ledger_;
  Account account_;
  Variety variety_;
  std::vector<Forecast> forecasts_;  ///< The latest first.
  int breaks_by_other_threads_ = 0;
};

}  // namespace braze::internal
