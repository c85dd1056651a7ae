#pragma once

#include <atomic>
#include <thread>
#include <unistd.h>

#include "frontend/execution/arenas.h"
#include "frontend/execution/best_times.h"
#include "frontend/lowering/lower.h"
#include "runtime/cpu/executor.h"

namespace braze::internal {

/// Runs the first steps of a program on a thread of its own, while the host code is still calling the later
/// ops of the record. It changes no tensor, so it can be dropped if those turn out to be others.
class HeadStart {
 public:
  /// How many of the record's slots and numbers a step needs to be known.
  struct Need {
    size_t slots = 0;
    size_t numbers = 0;
  };
  /// The steps that may run early, and what they do with each argument.
  struct Reach {
    enum class Use : uint8_t { None, Reads, Writes };
    std::vector<Need> needs;
    std::vector<Use> uses;
    double work = 0;  ///< Their operations, and the bytes that they move.
  };
  static Reach reach_of(const runtime::Program& program, const Lowering& lowering, const Steps& steps);

  /// It must outlive the head start.
  struct Subject {
    const runtime::Program& program;
    const Lowering& lowering;
    const Reach& reach;
  };
  /// The prepared weights of the last run, which may be out of date.
  struct Weights {
    std::shared_ptr<const void> memory;
    std::vector<int64_t> versions;
    std::vector<void*> arguments;  ///< All of the program's; the others are null.
  };
  /// `results` has memory for each argument that the steps use and that is no input.
  HeadStart(const Subject& subject, ir::Ints symbols, std::vector<c10::DataPtr> results,
            ArenaPool::Loan arena, Weights weights);
  HeadStart(const HeadStart&) = delete;
  HeadStart& operator=(const HeadStart&) = delete;
  ~HeadStart() { stop(); }

  ir::Ints symbols() const { return symbols_; }

  size_t slots_seen() const { return slots_seen_; }
  /// The record's next slot. `input` is null for a result, and is otherwise not written until stop().
  void add_slot(const c10::Storage& input, int64_t origin);
  /// With all the numbers so far. Lets the steps go that lack nothing now.
  void release(std::span<const Number> numbers);

  /// Waits for the task in progress.
  void stop();
  /// Empty if the early steps do not use it.
  c10::DataPtr take_result(size_t argument) { return std::move(results_[argument]); }
  /// Lets go of the prepared weights, so that they can be made again in their place. Returns their versions.
  std::vector<int64_t> release_weights() { return std::exchange(weights_, {}).versions; }
  /// All steps will run again.
  void forget() { progress_ = {}; }
  /// Runs the rest, once it has stopped.
  void finish(std::span<void* const> arguments, const runtime::Host& host);

 private:
  /// An input that the program writes. The steps work on a copy until it is sure that they are wanted.
  struct Draft {
    size_t argument = 0;
    c10::DataPtr copy;
    size_t bytes = 0;
  };

  const runtime::Program& program();
  void work();
  /// Returns false once it should stop.
  bool await_step(size_t step) const;

  Subject subject_;
  ir::Dims symbols_;
  std::vector<c10::DataPtr> results_;
  ArenaPool::Loan arena_;
  Weights weights_;
  pid_t process_ = getpid();
  int threads_;  ///< That the arena has room for.
  std::vector<Number> numbers_;
  std::vector<void*> arguments_;
  std::vector<void*> originals_;  ///< Where each argument lay when it was seen.
  std::vector<Draft> drafts_;
  size_t slots_seen_ = 0;
  size_t numbers_seen_ = 0;
  size_t next_argument_ = 0;
  size_t usable_slots_ = SIZE_MAX;  ///< Those before the first that it could not take.

  // The helper's own, until it has stopped.
  std::optional<runtime::Program> sized_;
  runtime::Progress progress_;

  alignas(64) std::atomic<uint32_t> released_steps_ = 0;
  alignas(64) std::atomic<bool> stops_ = false;
  std::thread helper_;
};

}  // namespace braze::internal
