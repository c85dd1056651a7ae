#pragma once

#include <deque>

#include <llvm/ADT/SetVector.h>

#include "codegen/cuda/block.h"

namespace braze::codegen::cuda {

/// Kernels in one function. Either each block works for one of them, or they are a band and each block runs
/// all in turn. Only a kernel that is alone has more than one phase, and so more than one function.
class Launch {
 public:
  /// Takes the kernel, and those that continue its step.
  Launch(ir::KernelOp first, Grain grain);

  /// The parameters of its functions; the workspace follows them, if it has one.
  llvm::ArrayRef<Value> buffers() const { return buffers_.getArrayRef(); }
  int64_t workspace_bytes() const { return members_.front().plan.workspace_bytes; }
  size_t phases() const { return members_.front().plan.phases.size(); }
  int64_t blocks(size_t phase) const;
  /// The blocks of each phase of each kernel.
  ir::Dims shape() const;

  /// Equal for launches that get the same functions, given the alignment in bytes of each buffer.
  std::string key(ir::Ints alignments) const;
  void write(mlir::ModuleOp module, const std::string& name, size_t phase, ir::Ints alignments) const;

 private:
  struct Member {
    Member(ir::KernelOp kernel, Grain grain);

    Body body;
    KernelPlan plan;
    /// For each of its buffers: the parameter or, as its complement, the offset in shared memory.
    ir::Dims places;
  };
  struct Function;

  /// For members [first, end), whose blocks start at `first_block`.
  void write_members(const Function& function, size_t first, size_t end, int64_t first_block) const;

  void write_band(const Function& function) const;
  static Values operands_of(const Function& function, const Member& member);
  /// Unless its condition fails.
  static void write_phase(const Function& function, const Member& member, const Values& operands,
                          Value block);

  Grain grain_;
  llvm::ArrayRef<ir::Size> band_loops_;  ///< Empty unless they are a band.
  int64_t private_bytes_ = 0;            ///< Of a band's buffers, at the start of the shared memory.
  std::deque<Member> members_;
  llvm::SetVector<Value> buffers_;
};

}  // namespace braze::codegen::cuda
