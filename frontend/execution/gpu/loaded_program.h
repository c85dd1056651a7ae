#pragma once

#include <list>

#include <c10/core/Device.h>

#include "ir/index.h"
#include "runtime/cuda/executor.h"

namespace braze::internal {

/// A program on a GPU, with the alignments of arguments that its kernels count on. It may end at any time,
/// and on any thread; all else needs the GPU's context.
class LoadedProgram {
 public:
  LoadedProgram(runtime::cuda::Program program, c10::Device gpu, ir::Dims alignments);
  LoadedProgram(const LoadedProgram&) = delete;
  LoadedProgram& operator=(const LoadedProgram&) = delete;
  ~LoadedProgram();

  const runtime::cuda::Program& program() const { return program_; }
  const ir::Dims& alignments() const { return alignments_; }
  /// For the symbols of the thread's scope.
  runtime::cuda::Executor& executor();

  struct Resident;

 private:
  runtime::cuda::Program program_;
  c10::Device gpu_;
  ir::Dims alignments_;
  std::unique_ptr<Resident> resident_;
};

}  // namespace braze::internal
