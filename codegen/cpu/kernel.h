#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "codegen/body.h"
#include "passes/target.h"

namespace braze::codegen {

/// One generated function. The next starts when all its tasks are done.
struct Phase {
  std::string symbol;
  ir::Size tasks;
  ir::Size parallel;  ///< Above zero if the tasks are shared among threads.
};

struct KernelPlan {
  std::vector<Phase> phases;
  /// Memory in which one phase leaves results for the next. If there is any, it is the last operand.
  ir::Size workspace_bytes;
};

/// Adds the functions of one kernel to a module.
class KernelWriter {
 public:
  KernelWriter(mlir::ModuleOp module, std::string name, ir::KernelOp kernel, const passes::Target& target)
      : module_(module), name_(std::move(name)), body_(kernel), target_(target) {
    if (kernel.getBand()) target_.threads = 1;
  }

  const Body& body() const { return body_; }
  const passes::Target& target() const { return target_; }
  /// Wider types take several registers for this many lanes.
  int64_t float_lanes() const { return target_.vector_bytes / 4; }

  /// Defines a runtime::KernelFunction that does `task` for each number in its range.
  void add_phase(ir::Size tasks, ir::Size parallel, llvm::function_ref<void(const Frame&, Value)> task);
  void need_workspace(ir::Size bytes) { plan_.workspace_bytes = bytes; }

  KernelPlan write();

 private:
  mlir::ModuleOp module_;
  std::string name_;
  Body body_;
  passes::Target target_;
  KernelPlan plan_;
};

void write_elementwise(KernelWriter& writer);
void write_reduction(KernelWriter& writer);
void write_stream(KernelWriter& writer);
void write_contraction(KernelWriter& writer);
void write_attention(KernelWriter& writer);
void write_move(KernelWriter& writer);

}  // namespace braze::codegen
