#pragma once

#include <braze/internal/replay.h>

#include "frontend/execution/undo_log.h"
#include "frontend/replay/inputs.h"
#include "frontend/replay/plan.h"

namespace braze::internal {

class Records;
class Rollback;

/// One call that follows a plan.
class Replay {
 public:
  enum class Verdict : uint8_t {
    Holds,
    OtherPath,  ///< The call's numbers lead its host code elsewhere.
    Moved,      ///< An input lies elsewhere than in both observations; a third can tell whether that matters.
    Stale,      ///< A captured tensor has gone or changed.
    Unfit,      ///< This call alone needs its host code.
  };

  Replay(const std::shared_ptr<const Plan>& plan, Inputs& inputs)
      : owner_(plan),
        plan_(*plan),
        observation_(*plan->observation_),
        inputs_(inputs),
        arithmetic_(plan->arithmetic_) {}

  /// Checks what the key leaves out, and takes hold of the cells that exist already. Changes nothing.
  Verdict admit();
  /// Nothing if a value that it reads leads elsewhere. All is then as it was. A result with a backward pass
  /// to come needs `records`.
  std::optional<Results> run(const std::shared_ptr<Records>& records);
  bool has_run_a_program() const { return has_run_a_program_; }

 private:
  /// The storage of a cell, and where its places count from.
  struct Memory {
    c10::Storage storage;
    int64_t start = 0;
  };

  int64_t elements_before(const Place& place, c10::ScalarType dtype) const;
  at::Tensor scalar_at(const Place& place, c10::ScalarType dtype) const;
  Verdict bind(size_t number);
  bool has_new_overlap() const;
  bool indices_are_valid(std::optional<size_t> stage) const;
  /// From here on, the call cannot leave its path.
  void commit();
  void take_spares();
  void allocate();
  void bind_numbers();
  /// Returns false if the call has left its path.
  bool run_stage(size_t number);
  void run_immediate(const Snapshot& snapshot, const Stage& stage, UndoLog& counters);
  void run_immediate(const Drawing& drawing, const Stage& stage, UndoLog& counters);
  void run_immediate(const NumberCopy& copy, const Stage& stage, UndoLog& counters);
  void run_immediate(const Increment& increment, const Stage& stage, UndoLog& counters);
  void run_immediate(const Reading& reading, const Stage& stage, UndoLog& counters);
  void run_immediate(const ImmediateOp& immediate, const Stage& stage, UndoLog& counters);
  std::span<Number> numbers_of(const Stage& stage);
  void run_program(size_t number, const UndoLog& counters);
  at::Tensor make_output(const Output& output, std::span<const at::Tensor> earlier) const;
  Results make_results();
  HostCode& add_history(const at::Tensor& result, Rollback rollback, const std::shared_ptr<Records>& records);

  const std::shared_ptr<const Plan>& owner_;
  const Plan& plan_;
  const Observation& observation_;
  Inputs& inputs_;
  Arithmetic::Run arithmetic_;
  std::vector<Memory> memory_;
  std::vector<Number> numbers_;
  std::vector<at::Tensor> spares_;
  bool is_on_path_ = true;
  bool is_committed_ = false;
  bool has_run_a_program_ = false;
  /// Whether a number is one that generated code does not take, such as one too large for its op's type.
  bool has_unusual_number_ = false;
};

}  // namespace braze::internal
