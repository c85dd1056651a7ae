#pragma once

#include <functional>

#include "codegen/compile.h"
#include "runtime/cuda/program.h"

namespace braze::codegen::cuda {

struct Options {
  int64_t architecture = 0;
  ir::Dims alignments;    ///< Of the arguments, in bytes.
  std::string libdevice;  ///< A file to take if there is no toolkit.
  runtime::cuda::Precision precision;
  bool launches_graph = false;
  /// The message of the device-side assert that a failed check becomes. Without it, the program has a Status.
  std::function<std::string(int64_t call)> describe_failure;
  bool stops_at_llvm = false;  ///< The program then has LLVM IR in place of PTX.
};

struct Compilation {
  runtime::cuda::Program program;
  int64_t kernels = 0;
  bool is_from_cache = false;
  int64_t prepared_bytes = 0;  ///< Of the arena.
  std::vector<StepSummary> steps;
  Probes probes;
};

/// Runs the GPU's passes on a graph, and generates its code. For tuning, steps get several ways.
Compilation compile(ir::Graph& graph, const Options& options, const CompileOptions& common);

}  // namespace braze::codegen::cuda
