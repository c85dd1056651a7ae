#include "runtime/cuda/executor.h"

#include <utility>

namespace braze::runtime::cuda {

Executor::Executor(const Program& program, std::span<const CUdeviceptr> arguments, CUstream stream)
    : stream_(stream), launches_graph_(program.launches_graph), arena_(program.arena_bytes) {
  if (!program.ptx.empty())
    module_ = make_owned(driver().cuModuleUnload, driver().cuModuleLoadData, program.ptx.c_str());
  for (const Step& step : program.preparation)
    preparation_.push_back(bind(step, arguments, program.precision));
  size_t workspace_bytes = 0;
  for (const Step& step : program.steps) {
    steps_.push_back(bind(step, arguments, program.precision));
    workspace_bytes = std::max(workspace_bytes, steps_.back().workspace_bytes);
  }
  workspace_address_ = workspace_.emplace(workspace_bytes).address();
}

BoundStep Executor::bind(const Step& step, std::span<const CUdeviceptr> arguments,
                         const Precision& precision) {
  std::vector<CUdeviceptr> operands;
  operands.reserve(step.operands.size());
  for (const auto [argument, offset] : step.operands)
    operands.push_back((argument < 0 ? arena_.address() : arguments[argument]) + offset);
  if (step.kind == Step::Kind::Matmul) {
    if (!blas_) blas_ = make_owned(blas().cublasLtDestroy, blas().cublasLtCreate);
    return bind_matmul(decode<Matmul>(step.settings), operands, precision, blas_.get(), stream_);
  }
  if (step.kind == Step::Kind::Convolution) {
    if (!dnn_) {
      dnn_ = make_owned(dnn().cudnnDestroy, dnn().cudnnCreate);
      dnn().cudnnSetStream(dnn_.get(), stream_);
    }
    return bind_convolution(decode<Convolution>(step.settings), operands, precision, dnn_.get());
  }
  CUfunction function = nullptr;
  driver().cuModuleGetFunction(&function, module_.get(), step.kernel.c_str());
  return {[function, operands, blocks = static_cast<unsigned>(step.blocks),
           stream = stream_](CUdeviceptr) mutable {
    std::vector<void*> parameters;
    parameters.reserve(operands.size());
    for (CUdeviceptr& operand : operands) parameters.push_back(&operand);
    driver().cuLaunchKernel(function, blocks, 1, 1, kBlockThreads, 1, 1, 0, stream, parameters.data(),
                            nullptr);
  }};
}

void Executor::enqueue(const std::vector<BoundStep>& steps) const {
  for (const BoundStep& step : steps) step.enqueue(workspace_address_);
}

void Executor::run() {
  // In its first call a library may load code and allocate, which a capture forbids.
  if (!launches_graph_ || !std::exchange(has_run_, true)) return enqueue(steps_);
  if (!graph_) capture();
  driver().cuGraphLaunch(graph_.get(), stream_);
}

void Executor::capture() {
  const auto end = [&](CUgraph* graph) { driver().cuStreamEndCapture(stream_, graph); };
  driver().cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  try {
    enqueue(steps_);
  } catch (...) {
    CUgraph unfinished = nullptr;
    driver().cuStreamEndCapture.unchecked(stream_, &unfinished);
    if (unfinished != nullptr) driver().cuGraphDestroy.unchecked(unfinished);
    throw;
  }
  const Owned<CUgraph> graph = make_owned(driver().cuGraphDestroy, end);
  graph_ = make_owned(driver().cuGraphExecDestroy, driver().cuGraphInstantiate, graph.get(), 0ULL);
}

}  // namespace braze::runtime::cuda
