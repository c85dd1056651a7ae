#pragma once

#include <c10/core/Device.h>

#include "ir/index.h"
#include "runtime/cuda/executor.h"

namespace braze::internal {

/// A program on a GPU, with the alignments of arguments that its kernels count on. It may end at any time,
/// and on any thread.
class LoadedProgram {
 public:
  /// The GPU's context must be current.
  LoadedProgram(const runtime::cuda::Program& program, c10::Device gpu, ir::Dims alignments);
  LoadedProgram(const LoadedProgram&) = delete;
  LoadedProgram& operator=(const LoadedProgram&) = delete;
  ~LoadedProgram();

  const ir::Dims& alignments() const { return alignments_; }
  runtime::cuda::Executor& executor() const { return *executor_; }

 private:
  c10::Device gpu_;
  ir::Dims alignments_;
  std::unique_ptr<runtime::cuda::Executor> executor_;
};

}  // namespace braze::internal
