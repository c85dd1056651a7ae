#pragma once

#include <string>

#include "ir/builder.h"
#include "runtime/program.h"

namespace braze::codegen {

struct CompileOptions {
  int64_t threads = 1;
  std::string cpu;          ///< An LLVM processor name; empty for the host.
  std::string dump_folder;  ///< Where to write the IR of each stage; empty for nowhere.
  std::string cache_folder;
  int64_t cache_bytes = 0;
};

struct Compilation {
  runtime::Program program;
  int64_t kernels = 0;
  int64_t reused_kernels = 0;
};

/// Runs the passes on the graph and loads machine code for it. Throws std::exception on any failure.
Compilation compile(ir::Graph& graph, const CompileOptions& options);

}  // namespace braze::codegen
