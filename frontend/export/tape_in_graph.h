#pragma once

#include "frontend/export/capture.h"
#include "frontend/lowering/lower.h"

namespace braze::internal {

/// Builds the arithmetic of a capture's tape into a library's graph, in float64.
class TapeInGraph {
 public:
  using InputValue = std::function<ir::Value(const TapeInput&)>;

  TapeInGraph(const Capture& capture, GraphMemory& memory, InputValue input);

  /// Takes the values that the host reads before that op of the record, and fills the tensors that it fills.
  void before_op(size_t op);
  /// Null unless that number of the record follows from the tape.
  ir::Value number(size_t position);

 private:
  ir::Value value_of(Tape::Id step);
  ir::Value compute(const Tape::Step& step);
  ir::Value read(const Trace::Read& read);
  void add_checks(size_t op);

  const Trace& trace_;
  const Tape& tape_;
  GraphMemory& memory_;
  InputValue input_;
  std::vector<TapeInput> inputs_;
  std::map<size_t, Tape::Id> steps_of_uses_;
  std::vector<Formulas::Check> checks_;  ///< Those that are still to be added.
  std::vector<ir::Value> reads_;
  std::vector<ir::Value> values_;  ///< By step.
};

}  // namespace braze::internal
