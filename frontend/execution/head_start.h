#pragma once

#include <atomic>
#include <thread>

#include "frontend/execution/arenas.h"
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
  static std::vector<Need> needs_of(const runtime::Program& program, const Lowering& lowering);

  /// It must outlive the head start. The program is symbolic, and has no preparation.
  struct Subject {
    const runtime::Program& program;
    const Lowering& lowering;
    std::span<const Need> needs;
  };
  /// `results` has memory for each argument that is no input.
  HeadStart(const Subject& subject, ir::Ints symbols, std::vector<c10::DataPtr> results,
            ArenaPool::Loan arena);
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
  c10::DataPtr take_result(size_t argument) { return std::move(results_[argument]); }
  /// Runs the rest, once it has stopped.
  void finish(std::span<void* const> arguments, decltype(runtime::Host::call) call);

 private:
  /// An input that the program writes. The steps work on a copy until it is sure that they are wanted.
  struct Draft {
    size_t argument = 0;
    c10::DataPtr copy;
    size_t bytes = 0;
  };

  void work();
  /// Returns false once it should stop.
  bool await_step(size_t step) const;

  Subject subject_;
  ir::Dims symbols_;
  std::vector<c10::DataPtr> results_;
  ArenaPool::Loan arena_;
  int threads_;  ///< That the arena has room for.
  std::vector<Number> numbers_;
  std::vector<void*> arguments_;
  std::vector<void*> originals_;  ///< Where each input lay when it was seen.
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
