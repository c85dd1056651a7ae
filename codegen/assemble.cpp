#include "codegen/assemble.h"

namespace braze::codegen {
namespace {

using mlir::func::FuncOp;

constexpr int64_t kAlignment = 64;

int64_t end_of(ir::AllocOp alloc) {
  return ir::round_up(alloc.getOffsetAttr().getInt() + ir::allocated_bytes(alloc), kAlignment);
}

/// The arena holds the shared temporaries and a workspace, and then the same for each thread's bands. One
/// workspace serves all kernels, since none needs it beyond its own phases.
class Assembler {
 public:
  Assembler(FuncOp function, int64_t workspace_bytes) {
    for (const mlir::BlockArgument argument : function.getArguments())
      numbers_[argument] = program_.argument_count++;
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (!alloc.getPrepared()) continue;
      numbers_[alloc] = program_.argument_count++;
      program_.prepared_offsets.push_back(alloc.getOffsetAttr().getInt());
      program_.prepared_bytes = std::max(program_.prepared_bytes, end_of(alloc));
    }
    const auto add_region = [&](bool per_thread, int64_t start, int64_t& bytes) {
      for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
        if (alloc.getPrepared() || alloc.getPerThread().has_value() != per_thread) continue;
        numbers_[alloc] = add_temporary(start + alloc.getOffsetAttr().getInt());
        bytes = std::max(bytes, end_of(alloc));
      }
      return add_temporary(start + std::exchange(bytes, bytes + ir::round_up(workspace_bytes, kAlignment)));
    };
    workspace_ = add_region(false, 0, program_.arena_bytes);
    if (llvm::any_of(function.getOps<ir::KernelOp>(), ir::continues_band))
      band_workspace_ = add_region(true, program_.arena_bytes, program_.bytes_per_thread);
  }

  void add(ir::CallOp call) {
    program_.steps.push_back({.call = call.getIdAttr().getInt(), .operands = operands_of(call)});
    sources_.push_back(call);
  }

  void add(ir::KernelOp op, const std::shared_ptr<const LoadedKernel>& kernel) {
    op.getBand() ? add_to_band(op, *kernel) : add_steps(op, *kernel);
    sources_.resize(program_.steps.size(), op);
    program_.code.push_back(kernel);
  }

  Assembly finish() { return {std::move(program_), std::move(sources_)}; }

 private:
  void add_steps(ir::KernelOp op, const LoadedKernel& kernel) {
    std::vector<int32_t> operands = operands_of(op);
    if (kernel.plan.workspace_bytes > 0) operands.push_back(workspace_);
    for (const auto [phase, function] : llvm::zip(kernel.plan.phases, kernel.functions)) {
      (op.getPrepares() ? program_.preparation : program_.steps)
          .push_back({.kernel = function,
                      .tasks = phase.tasks,
                      .parallel = phase.parallel,
                      .operands = operands,
                      .starts = starts_of(op, operands.size()),
                      .conditional = op.getConditional()});
    }
  }

  void add_to_band(ir::KernelOp op, const LoadedKernel& kernel) {
    const llvm::ArrayRef<int64_t> counts = op.getCountsAttr();
    if (!ir::continues_band(op))
      program_.steps.push_back({.tasks = ir::product(counts), .parallel = true, .band_loops = counts});
    std::vector<int32_t> operands = operands_of(op);
    operands.push_back(band_workspace_);
    std::vector<int64_t> shifts;
    const int64_t* elements = op.getShiftsAttr().asArrayRef().begin();
    for (const Value buffer : op.getBuffers()) {
      for (size_t loop = 0; loop < counts.size(); ++loop)
        shifts.push_back(*elements++ * ir::bytes_of(ir::element_of(buffer)));
      auto alloc = buffer.getDefiningOp<ir::AllocOp>();
      shifts.push_back(alloc && alloc.getPerThread() ? program_.bytes_per_thread : 0);
    }
    shifts.resize(shifts.size() + counts.size());
    shifts.push_back(program_.bytes_per_thread);
    for (const auto [phase, function] : llvm::zip(kernel.plan.phases, kernel.functions)) {
      llvm::append_range(program_.steps.back().operands, operands);
      llvm::append_range(program_.steps.back().starts, starts_of(op, operands.size()));
      program_.steps.back().band.push_back({function, phase.tasks, shifts});
    }
  }

  static std::vector<int64_t> starts_of(ir::KernelOp op, size_t operands) {
    std::vector<int64_t> bytes;
    for (const auto [start, buffer] :
         llvm::zip(op.getStarts().value_or(llvm::ArrayRef<int64_t>()), op.getBuffers()))
      bytes.push_back(start * ir::bytes_of(ir::element_of(buffer)));
    bytes.resize(operands);
    return bytes;
  }

  int32_t add_temporary(int64_t offset) {
    program_.temporary_offsets.push_back(offset);
    return program_.argument_count + static_cast<int32_t>(program_.temporary_offsets.size()) - 1;
  }

  std::vector<int32_t> operands_of(mlir::Operation* op) const {
    std::vector<int32_t> operands;
    for (const Value buffer : op->getOperands()) operands.push_back(numbers_.at(buffer));
    return operands;
  }

  runtime::Program program_;
  std::vector<mlir::Operation*> sources_;
  llvm::DenseMap<Value, int32_t> numbers_;
  int32_t workspace_ = 0;
  int32_t band_workspace_ = 0;
};

}  // namespace

Assembly assemble(FuncOp function, const LoadedKernels& loaded) {
  int64_t workspace_bytes = 0;
  for (const auto& kernel : loaded.kernels)
    workspace_bytes = std::max(workspace_bytes, kernel->plan.workspace_bytes);
  Assembler assembler(function, workspace_bytes);
  auto next_kernel = loaded.kernels.begin();
  for (mlir::Operation& op : function.front()) {
    if (auto call = llvm::dyn_cast<ir::CallOp>(op)) assembler.add(call);
    if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op)) assembler.add(kernel, *next_kernel++);
  }
  return assembler.finish();
}

}  // namespace braze::codegen
