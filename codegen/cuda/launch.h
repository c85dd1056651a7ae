#pragma once

#include <deque>

#include <llvm/ADT/SetVector.h>

#include "codegen/cuda/block.h"

namespace braze::codegen::cuda {

/// Kernels in one function. Each block works for one of its parts. Only a kernel that is alone has more than
/// one phase, and so more than one function.
class Launch {
 public:
  /// Takes the kernel, and those that continue its step.
  Launch(ir::KernelOp first, Grain grain);

  /// The parameters of its functions. The workspace and the counters follow if it has a workspace, and then
  /// any symbols.
  llvm::ArrayRef<Value> buffers() const { return buffers_.getArrayRef(); }
  bool writes(Value buffer) const { return written_.contains(buffer); }
  ir::Size workspace_bytes() const { return workspace_bytes_; }
  size_t phases() const { return parts_.front().members.front().plan.phases.size(); }
  ir::Size blocks(size_t phase) const;
  /// The blocks of each phase of each kernel.
  ir::Shape shape() const;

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

  /// A band, of which each block runs all kernels in turn, or a kernel and those that finish it.
  struct Part {
    ir::Size blocks(size_t phase) const;

    llvm::ArrayRef<ir::Size> band_loops;
    ir::Size workspace_offset;
    int64_t first_counter = 0;
    int64_t private_bytes = 0;  ///< Of a band's buffers, at the start of the shared memory.
    std::deque<Member> members;
  };
  class Writer;

  Grain grain_;
  std::deque<Part> parts_;
  ir::Size workspace_bytes_;
  int64_t counters_ = 0;
  llvm::SetVector<Value> buffers_;
  llvm::DenseSet<Value> written_;
  llvm::DenseSet<Value> written_in_bands_;
};

}  // namespace braze::codegen::cuda
