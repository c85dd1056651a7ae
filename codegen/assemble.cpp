#include "codegen/assemble.h"

#include "codegen/formulas.h"
#include "codegen/hazards.h"

namespace braze::codegen {
namespace {

using ir::Size;
using mlir::func::FuncOp;

constexpr int64_t kAlignment = 64;

Size end_of(ir::AllocOp alloc) {
  return ir::offset_of(alloc) + ir::round_up(ir::allocated_bytes(alloc), kAlignment);
}

/// The arena holds the shared temporaries and a workspace, and then the same for each thread's bands. One
/// workspace serves all kernels, since none needs it beyond its own phases.
class Assembler {
 public:
  Assembler(FuncOp function, Size workspace_bytes) {
    for (const mlir::BlockArgument argument : function.getArguments())
      numbers_[argument] = program_.argument_count++;
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (!alloc.getPrepared()) continue;
      numbers_[alloc] = program_.argument_count++;
      program_.prepared_offsets.push_back(ir::offset_of(alloc).pinned());
      program_.prepared_bytes = std::max(program_.prepared_bytes, end_of(alloc).pinned());
    }
    const auto add_region = [&](bool per_thread, Size start, Size& bytes) {
      ir::Shape ends;
      for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
        if (alloc.getPrepared() || alloc.getPerThread().has_value() != per_thread) continue;
        numbers_[alloc] = add_temporary(start + ir::offset_of(alloc));
        ends.push_back(end_of(alloc));
      }
      bytes = largest(ends);
      return add_temporary(start + std::exchange(bytes, bytes + ir::round_up(workspace_bytes, kAlignment)));
    };
    Size arena_bytes;
    workspace_ = add_region(false, 0, arena_bytes);
    if (llvm::any_of(function.getOps<ir::KernelOp>(), ir::continues_band))
      band_workspace_ = add_region(true, arena_bytes, bytes_per_thread_);
    program_.arena_bytes = entry(arena_bytes);
    program_.bytes_per_thread = entry(bytes_per_thread_);
  }

  void add(ir::CallOp call) {
    program_.steps.push_back({.call = call.getIdAttr().getInt(),
                              .operands = operands_of(call),
                              .free_steps = hazards_.add_step(call, false)});
    sources_.push_back(call);
  }

  void add(ir::KernelOp op, const std::shared_ptr<const LoadedKernel>& kernel) {
    op.getBand() ? add_to_band(op, *kernel) : add_steps(op, *kernel);
    sources_.resize(program_.steps.size(), op);
    program_.code.push_back(kernel);
  }

  Assembly finish() {
    program_.formulas = formulas_.formulas();
    return {std::move(program_), std::move(sources_)};
  }

 private:
  /// What stands for the size in the program. The preparation has no formulas.
  int64_t entry(Size size, bool prepares = false) {
    return ir::SizeScope::symbols().empty() || prepares ? size.pinned() : formulas_.place_of(size);
  }

  void add_steps(ir::KernelOp op, const LoadedKernel& kernel) {
    std::vector<int32_t> operands = operands_of(op);
    if (kernel.plan.workspace_bytes != 0) operands.push_back(workspace_);
    for (const auto [phase, function] : llvm::zip(kernel.plan.phases, kernel.functions)) {
      (op.getPrepares() ? program_.preparation : program_.steps)
          .push_back(
              {.kernel = function,
               .tasks = entry(phase.tasks, op.getPrepares()),
               .parallel = entry(phase.parallel, op.getPrepares()),
               .operands = operands,
               .starts = starts_of(op, operands.size()),
               .conditional = op.getConditional(),
               .free_steps = op.getPrepares() ? 0 : hazards_.add_step(op, kernel.plan.workspace_bytes != 0)});
    }
  }

  void add_to_band(ir::KernelOp op, const LoadedKernel& kernel) {
    const llvm::ArrayRef<Size> counts = ir::as_sizes(op.getCountsAttr());
    if (!ir::continues_band(op)) {
      program_.steps.push_back({.tasks = entry(ir::product(counts)),
                                .parallel = entry(1),
                                .free_steps = hazards_.add_step(op, false)});
      for (const Size count : counts) program_.steps.back().band_loops.push_back(entry(count));
    }
    std::vector<int32_t> operands = operands_of(op);
    operands.push_back(band_workspace_);
    std::vector<int64_t> shifts;
    const Size* elements = ir::as_sizes(op.getShiftsAttr()).begin();
    for (const Value buffer : op.getBuffers()) {
      for (size_t loop = 0; loop < counts.size(); ++loop)
        shifts.push_back(entry(*elements++ * ir::bytes_of(ir::element_of(buffer))));
      auto alloc = buffer.getDefiningOp<ir::AllocOp>();
      shifts.push_back(entry(alloc && alloc.getPerThread() ? bytes_per_thread_ : 0));
    }
    shifts.resize(shifts.size() + counts.size(), entry(0));
    shifts.push_back(program_.bytes_per_thread);
    for (const auto [phase, function] : llvm::zip(kernel.plan.phases, kernel.functions)) {
      llvm::append_range(program_.steps.back().operands, operands);
      llvm::append_range(program_.steps.back().starts, starts_of(op, operands.size()));
      program_.steps.back().band.push_back({function, entry(phase.tasks), shifts});
    }
  }

  std::vector<int64_t> starts_of(ir::KernelOp op, size_t operands) {
    std::vector<int64_t> bytes;
    for (const auto [start, buffer] :
         llvm::zip(op.getStarts().value_or(llvm::ArrayRef<Size>()), op.getBuffers()))
      bytes.push_back(entry(start * ir::bytes_of(ir::element_of(buffer)), op.getPrepares()));
    bytes.resize(operands, entry(0, op.getPrepares()));
    return bytes;
  }

  int32_t add_temporary(Size offset) {
    program_.temporary_offsets.push_back(entry(offset));
    return program_.argument_count + static_cast<int32_t>(program_.temporary_offsets.size()) - 1;
  }

  std::vector<int32_t> operands_of(mlir::Operation* op) const {
    std::vector<int32_t> operands;
    for (const Value buffer : op->getOperands()) operands.push_back(numbers_.at(buffer));
    return operands;
  }

  runtime::Program program_;
  FormulaWriter formulas_;
  Hazards hazards_;
  Size bytes_per_thread_;
  std::vector<mlir::Operation*> sources_;
  llvm::DenseMap<Value, int32_t> numbers_;
  int32_t workspace_ = 0;
  int32_t band_workspace_ = 0;
};

}  // namespace

Assembly assemble(FuncOp function, const LoadedKernels& loaded) {
  ir::Shape workspaces;
  for (const auto& kernel : loaded.kernels) workspaces.push_back(kernel->plan.workspace_bytes);
  Assembler assembler(function, largest(workspaces));
  auto next_kernel = loaded.kernels.begin();
  for (mlir::Operation& op : function.front()) {
    if (auto call = llvm::dyn_cast<ir::CallOp>(op)) assembler.add(call);
    if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op)) assembler.add(kernel, *next_kernel++);
  }
  return assembler.finish();
}

}  // namespace braze::codegen
