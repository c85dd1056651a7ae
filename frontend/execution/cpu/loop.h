#pragma once

#include "codegen/compile.h"
#include "frontend/execution/executable.h"

namespace braze::internal {

/// A scan that is not unrolled: the program of one step, which runs once for each.
class Loop {
 public:
  /// The op must outlive it. The thread's scope gives the sizes to tune for.
  Loop(const RecordedOp& op, const codegen::CompileOptions& options);

  int64_t kernels() const { return kernels_; }

  /// Returns false, having done nothing, if its code is not right for the sizes of this call.
  bool run(MemoryOf memory_of, ArenaPool& arenas) const;

 private:
  /// A slot of the step's record.
  struct Operand {
    const TensorRef* tensor = nullptr;  ///< Of the whole scan.
    int64_t row_bytes = 0;              ///< Zero if it stays in place from step to step.
  };

  RecordedOp one_step(ir::Size rows, std::vector<SlotMemory>& roles);

  const RecordedOp& op_;
  std::vector<Operand> operands_;
  ir::Assumptions assumptions_;
  runtime::Program program_;
  int64_t kernels_ = 0;
};

}  // namespace braze::internal
