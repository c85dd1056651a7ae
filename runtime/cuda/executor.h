#pragma once

#include <optional>

#include "runtime/cuda/library_calls.h"

namespace braze::runtime::cuda {

/// Runs a program on fixed addresses and one stream. Its context must be current in every call, and at its
/// end.
class Executor {
 public:
  /// Loads the kernels, and chooses the libraries' algorithms.
  Executor(const Program& program, std::span<const CUdeviceptr> arguments, CUstream stream);

  /// Neither waits for the device.
  void prepare() const { enqueue(preparation_); }
  void run();

 private:
  BoundStep bind(const Step& step, std::span<const CUdeviceptr> arguments, const Precision& precision);
  void enqueue(const std::vector<BoundStep>& steps) const;
  void capture();

  CUstream stream_;
  bool launches_graph_;
  bool has_run_ = false;
  Memory arena_;
  std::optional<Memory> workspace_;
  CUdeviceptr workspace_address_ = 0;
  Owned<CUmodule> module_;
  Owned<cublasLtHandle_t> blas_;
  Owned<cudnnHandle_t> dnn_;
  std::vector<BoundStep> preparation_;
  std::vector<BoundStep> steps_;
  Owned<CUgraphExec> graph_;
};

}  // namespace braze::runtime::cuda
