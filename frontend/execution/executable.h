#pragma once

#include "frontend/execution/output_pool.h"
#include "frontend/execution/prepared_weights.h"
#include "frontend/lowering/lower.h"
#include "frontend/settings.h"
#include "runtime/arena.h"
#include "runtime/program.h"

namespace braze::internal {

/// The arenas of one function: as many as it has had programs running at once.
class ArenaPool {
 public:
  std::unique_ptr<runtime::Arena> take();
  void give_back(std::unique_ptr<runtime::Arena> arena);

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<runtime::Arena>> idle_;
};

/// A compiled record: a program, and how to bind it to the tensors of a call.
class Executable {
 public:
  /// Compiles the record for the slots that are live in `memory`. Changes no tensor.
  Executable(Record record, std::span<const SlotMemory> memory, std::span<Number> numbers,
             const std::vector<bool>& steady, const Settings& settings, std::shared_ptr<ArenaPool> arenas);

  const GraphSummary& summary() const { return summary_; }
  int64_t kernels() const { return summary_.kernels; }

  void run(std::span<const SlotMemory> memory, std::span<Number> numbers, const UndoLog& counters) const;

 private:
  std::vector<Stamp> stamp_weights(std::span<const SlotMemory> memory) const;
  void perform(const CallSite& site, std::span<void* const> operands, std::span<const Number> numbers) const;

  Record record_;
  Lowering lowering_;
  runtime::Program program_;
  std::shared_ptr<const Steps> steps_;
  GraphSummary summary_;
  std::shared_ptr<ArenaPool> arenas_;
  std::shared_ptr<OutputPool> outputs_;
  std::set<size_t> weights_;                   ///< The arguments that the preparation reads.
  std::unique_ptr<PreparedWeights> prepared_;  ///< Null if the program has no preparation.
};

}  // namespace braze::internal
