#include "codegen/cuda/compile.h"

#include <llvm/ADT/StringMap.h>

#include "codegen/cuda/launch.h"
#include "codegen/cuda/ptx.h"
#include "codegen/pass_runner.h"

namespace braze::codegen::cuda {
namespace {

using runtime::cuda::Operand;
using runtime::cuda::Step;

constexpr int64_t kWidestAccess = 16;
constexpr int64_t kRegionAlignment = 256;
constexpr int64_t kMaxBlocks = INT32_MAX;

/// The arena holds the temporaries, the prepared buffers, and the workspace of one launch.
class Assembler {
 public:
  Assembler(passes::FuncOp function, ir::Ints offsets, mlir::ModuleOp code) : offsets_(offsets), code_(code) {
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (!alloc.getOffsetAttr() || alloc.getPerThread()) continue;
      int64_t& bytes = alloc.getPrepared() ? result_.prepared_bytes : temporary_bytes_;
      bytes = std::max(
          bytes, ir::round_up(alloc.getOffsetAttr().getInt() + ir::allocated_bytes(alloc), kRegionAlignment));
    }
    workspace_ = result_.program.arena_bytes = temporary_bytes_ + result_.prepared_bytes;
    for (mlir::Operation& op : function.front()) {
      if (auto call = llvm::dyn_cast<ir::CallOp>(op)) add(call);
      if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op); kernel && !ir::continues_step(&op)) add(kernel);
      if (llvm::isa<ir::KernelOp>(op)) ++result_.kernels;
    }
    result_.steps = summarize_steps(sources_);
  }

  Compilation finish() { return std::move(result_); }

 private:
  std::vector<Operand> operands_of(mlir::ValueRange buffers) const {
    std::vector<Operand> operands;
    for (const Value buffer : buffers) {
      auto alloc = buffer.getDefiningOp<ir::AllocOp>();
      operands.push_back(
          alloc ? Operand{-1, alloc.getOffsetAttr().getInt() + (alloc.getPrepared() ? temporary_bytes_ : 0)}
                : Operand{llvm::cast<mlir::BlockArgument>(buffer).getArgNumber()});
    }
    return operands;
  }

  void add(ir::CallOp call) {
    sources_.push_back(call);
    const auto settings = call->getAttrOfType<mlir::DenseI64ArrayAttr>(ir::kSettingsAttribute);
    if (!settings) return;
    result_.program.steps.push_back(
        {.kind = call.getCallee() == "matmul" ? Step::Kind::Matmul : Step::Kind::Convolution,
         .settings = settings.asArrayRef(),
         .operands = operands_of(call.getBuffers())});
  }

  void add(ir::KernelOp first) {
    const Launch launch(first);
    std::vector<Operand> operands = operands_of(launch.buffers());
    ir::Shape alignments;
    for (const auto [argument, offset] : operands)
      alignments.push_back(std::gcd(
          kWidestAccess, argument >= 0 && argument < std::ssize(offsets_) ? offsets_[argument] : offset));
    if (launch.workspace_bytes() > 0) operands.push_back({-1, workspace_});
    runtime::cuda::Program& program = result_.program;
    program.arena_bytes = std::max(program.arena_bytes, workspace_ + launch.workspace_bytes());
    const auto [entry, is_new] = numbers_.try_emplace(launch.key(alignments), numbers_.size());
    for (size_t phase = 0; phase < launch.phases(); ++phase) {
      if (launch.blocks(phase) > kMaxBlocks)
        throw std::runtime_error("a kernel is too large for a GPU. Use smaller tensors.");
      const std::string name = "kernel" + std::to_string(entry->second) + "_" + std::to_string(phase);
      if (is_new) launch.write(code_, name, phase, alignments);
      (first.getPrepares() ? program.preparation : program.steps)
          .push_back({.kernel = name, .blocks = launch.blocks(phase), .operands = operands});
      if (!first.getPrepares()) sources_.push_back(first);
    }
  }

  ir::Ints offsets_;
  mlir::ModuleOp code_;
  Compilation result_;
  int64_t temporary_bytes_ = 0;
  int64_t workspace_ = 0;
  llvm::StringMap<size_t> numbers_;
  std::vector<mlir::Operation*> sources_;
};

}  // namespace

Compilation compile(mlir::ModuleOp module, int64_t architecture, ir::Ints offsets, const Dump& dump,
                    CodeForm form) {
  PassRunner runner(module, dump);
  runner.run(passes::gpu_pipeline(), {.vector_bytes = kWidestAccess});
  load_gpu_dialects(*module.getContext());
  const mlir::OwningOpRef<mlir::ModuleOp> code =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(module.getContext()));
  Compilation compilation = Assembler(runner.function(), offsets, *code).finish();
  compilation.program.architecture = architecture;
  compilation.program.ptx = lower_to_ptx(*code, architecture, dump, form);
  return compilation;
}

}  // namespace braze::codegen::cuda
