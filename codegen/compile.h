#pragma once

#include <string>

#include "codegen/probes.h"
#include "codegen/step_summary.h"
#include "ir/builder.h"
#include "runtime/cpu/executor.h"

namespace braze::codegen {

/// What a program can be run on without any effect outside.
struct Rehearsal {
  std::vector<void*> arguments;
  runtime::Host host;
  std::function<void()> reset;  ///< Gives the arguments their first values again.
};

/// What a rehearsal's host throws when a call fails.
struct RehearsalFailure : std::exception {};

struct Tuning {
  int64_t seconds = 0;  ///< No round starts after these. Zero turns tuning off.
  std::function<Rehearsal()> rehearse;
  std::function<void(const std::string& text, bool is_last)> show_progress;
};

struct CompileOptions {
  int64_t threads = 1;
  bool uses_one_core = false;  ///< For compiling; `threads` is for the program.
  std::string cpu;             ///< An LLVM processor name; empty for the host.
  std::string dump_folder;     ///< Where to write the IR of each stage; empty for nowhere.
  std::string cache_folder;
  int64_t cache_bytes = 0;
  bool reuses_kernels = true;  ///< Those of other programs in this process.
  Tuning tuning;
  std::string kernel_prefix = "kernel";  ///< Of their symbols.
};

struct Compilation {
  runtime::Program program;
  int64_t kernels = 0;
  int64_t reused_kernels = 0;
  std::string tuning_note;
  std::vector<StepSummary> steps;
  Probes probes;
};

/// Runs the passes on the graph and loads machine code for it. Throws std::exception on any failure.
Compilation compile(ir::Graph& graph, const CompileOptions& options);

bool host_has_amx();

}  // namespace braze::codegen
