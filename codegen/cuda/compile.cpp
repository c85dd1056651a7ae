#include "codegen/cuda/compile.h"

#include <llvm/ADT/StringMap.h>

#include "codegen/cuda/assertion.h"
#include "codegen/cuda/launch.h"
#include "codegen/cuda/ptx.h"
#include "codegen/disk_cache.h"
#include "codegen/pass_runner.h"
#include "codegen/stages.h"
#include "passes/gpu/library_calls.h"

namespace braze::codegen::cuda {
namespace {

using runtime::cuda::kRegionAlignment;
using runtime::cuda::kWidestAccess;
using runtime::cuda::Operand;
using runtime::cuda::Step;

constexpr int64_t kMaxBlocks = INT32_MAX;

/// The arena holds the temporaries, the prepared buffers, and the workspace of one launch.
class Assembler {
 public:
  Assembler(passes::FuncOp function, const Options& options, bool tunes, mlir::ModuleOp code)
      : options_(options), code_(code) {
    result_.program = {.architecture = options.architecture,
                       .precision = options.precision,
                       .launches_graph = options.launches_graph,
                       .tunes = tunes};
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (!alloc.getOffsetAttr() || alloc.getPerThread()) continue;
      int64_t& bytes = alloc.getPrepared() ? result_.prepared_bytes : temporary_bytes_;
      bytes =
          std::max(bytes, ir::round_up(ir::offset_of(alloc).pinned() + ir::allocated_bytes(alloc).pinned(),
                                       kRegionAlignment));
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
      Operand& operand = operands.emplace_back();
      if (alloc) {
        operand.offset = ir::offset_of(alloc).pinned() + (alloc.getPrepared() ? temporary_bytes_ : 0);
        continue;
      }
      operand.argument = llvm::cast<mlir::BlockArgument>(buffer).getArgNumber();
      if (operand.argument < std::ssize(options_.alignments))
        operand.alignment = options_.alignments[operand.argument];
    }
    return operands;
  }

  void add(ir::CallOp call) {
    sources_.push_back(call);
    const int64_t id = call.getIdAttr().getInt();
    Step& step = result_.program.steps.emplace_back(
        Step{.kind = Step::Kind::Call, .settings = {id}, .operands = operands_of(call.getBuffers())});
    if (const auto settings = call->getAttrOfType<mlir::DenseI64ArrayAttr>(ir::kSettingsAttribute)) {
      step.kind = call.getCallee() == "matmul" ? Step::Kind::Matmul : Step::Kind::Convolution;
      step.settings = settings.asArrayRef();
    } else if (call.getCallee() == "check") {
      const std::string name = "check" + std::to_string(id);
      write_assertion(code_, name, options_.describe_failure(id));
      step.kind = Step::Kind::Check;
      step.ways = {{{name, 1}}};
    }
  }

  void add(ir::KernelOp first) {
    std::deque<Launch> launches;
    launches.emplace_back(first, Grain::Usual);
    for (const Grain grain : {Grain::Fine, Grain::Coarse}) {
      if (!result_.program.tunes || first.getPrepares()) break;
      const ir::Dims shape = launches.emplace_back(first, grain).shape();
      if (std::ranges::count(launches, shape, &Launch::shape) > 1) launches.pop_back();
    }

    Step step{.operands = operands_of(launches.front().buffers())};
    ir::Dims alignments;
    for (const Operand& operand : step.operands) alignments.push_back(operand.alignment);
    const int64_t workspace_bytes =
        std::ranges::max_element(launches, {}, &Launch::workspace_bytes)->workspace_bytes();
    if (workspace_bytes > 0) step.operands.push_back({.offset = workspace_});
    runtime::cuda::Program& program = result_.program;
    program.arena_bytes =
        std::max(program.arena_bytes, workspace_ + ir::round_up(workspace_bytes, kRegionAlignment));

    for (const Launch& launch : launches) step.ways.push_back(write(launch, alignments));
    (first.getPrepares() ? program.preparation : program.steps).push_back(std::move(step));
    if (!first.getPrepares()) sources_.push_back(first);
  }

  std::vector<runtime::cuda::Launch> write(const Launch& launch, ir::Ints alignments) {
    const auto [entry, is_new] = numbers_.try_emplace(launch.key(alignments), numbers_.size());
    std::vector<runtime::cuda::Launch> phases;
    for (size_t phase = 0; phase < launch.phases(); ++phase) {
      if (launch.blocks(phase) > kMaxBlocks)
        throw std::runtime_error("a kernel is too large for a GPU. Use smaller tensors.");
      const std::string name = "kernel" + std::to_string(entry->second) + "_" + std::to_string(phase);
      if (is_new) launch.write(code_, name, phase, alignments);
      phases.push_back({name, launch.blocks(phase)});
    }
    return phases;
  }

  const Options& options_;
  mlir::ModuleOp code_;
  Compilation result_;
  int64_t temporary_bytes_ = 0;
  int64_t workspace_ = 0;
  llvm::StringMap<size_t> numbers_;
  std::vector<mlir::Operation*> sources_;
};

std::string cache_entry_for(mlir::ModuleOp code, int64_t architecture) {
  std::string key = "sm_" + std::to_string(architecture);
  llvm::raw_string_ostream out(key);
  code.print(out, mlir::OpPrintingFlags().assumeVerified());
  return DiskCache::name_for(key);
}

Compilation compile_module(mlir::ModuleOp module, const Options& options, const CompileOptions& common) {
  const Dump dump(common.dump_folder);
  PassRunner runner(module, dump);
  for (const auto [number, alignment] : llvm::enumerate(options.alignments)) {
    if (alignment < kWidestAccess)
      runner.function().setArgAttr(number, passes::kMisalignedAttribute,
                                   mlir::UnitAttr::get(module.getContext()));
  }
  for (const passes::Pass& pass : passes::gpu_pipeline()) {
    if (pass.run != passes::lower_checks || !options.describe_failure)
      runner.run(pass, {.vector_bytes = kWidestAccess, .is_gpu = true});
  }
  load_gpu_dialects(*module.getContext());
  const mlir::OwningOpRef<mlir::ModuleOp> code =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(module.getContext()));
  // Timing would choose other orders of summation from run to run.
  const bool tunes = common.tuning.seconds > 0 && !options.precision.deterministic;
  Compilation compilation = Assembler(runner.function(), options, tunes, *code).finish();
  if (code.get().getBody()->empty() && options.describe_failure) return compilation;

  const DiskCache disk(common.cache_folder, dump.enabled() || options.stops_at_llvm ? 0 : common.cache_bytes);
  const std::string entry = disk.enabled() ? cache_entry_for(*code, options.architecture) : "";
  std::optional<std::string> ptx = disk.read(entry);
  compilation.is_from_cache = ptx.has_value();
  if (!ptx) {
    ptx = lower_to_ptx(*code, options, dump);
    if (disk.enabled()) disk.write(entry, *ptx);
  }
  compilation.program.ptx = std::move(*ptx);
  return compilation;
}

}  // namespace

Compilation compile(ir::Graph& graph, const Options& options, const CompileOptions& common) {
  mlir::ModuleOp module = graph.module();
  Compilation compilation;
  with_diagnostics(*module.getContext(), [&] { compilation = compile_module(module, options, common); });
  return compilation;
}

}  // namespace braze::codegen::cuda
