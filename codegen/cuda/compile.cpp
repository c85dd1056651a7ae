#include "codegen/cuda/compile.h"

#include <llvm/ADT/StringMap.h>

#include "codegen/cuda/assertion.h"
#include "codegen/cuda/launch.h"
#include "codegen/cuda/ptx.h"
#include "codegen/disk_cache.h"
#include "codegen/formulas.h"
#include "codegen/pass_runner.h"
#include "codegen/stages.h"
#include "passes/gpu/library_calls.h"

namespace braze::codegen::cuda {
namespace {

using ir::Size;
using runtime::cuda::kRegionAlignment;
using runtime::cuda::kWidestAccess;
using runtime::cuda::Operand;
using runtime::cuda::Step;

constexpr int64_t kMaxBlocks = INT32_MAX;

/// The arena holds the temporaries, the prepared buffers, and the workspace of one launch.
class Assembler {
 public:
  Assembler(passes::FuncOp function, const Options& options, bool tunes, mlir::ModuleOp code)
      : options_(options), code_(code), counters_(function.getNumArguments()) {
    result_.program = {.architecture = options.architecture,
                       .precision = options.precision,
                       .launches_graph = options.launches_graph,
                       .tunes = tunes};
    ir::Shape ends;
    for (ir::AllocOp alloc : function.getOps<ir::AllocOp>()) {
      if (!alloc.getOffsetAttr() || alloc.getPerThread()) continue;
      const Size end = ir::offset_of(alloc) + ir::allocated_bytes(alloc);
      if (alloc.getPrepared()) {
        result_.prepared_bytes =
            std::max(result_.prepared_bytes, ir::round_up(end.pinned(), kRegionAlignment));
      } else {
        ends.push_back(end);
      }
    }
    temporary_bytes_ = ir::round_up(largest(ends), kRegionAlignment);
    workspace_ = temporary_bytes_ + result_.prepared_bytes;

    for (mlir::Operation& op : function.front()) {
      if (auto call = llvm::dyn_cast<ir::CallOp>(op)) add(call);
      if (auto kernel = llvm::dyn_cast<ir::KernelOp>(op); kernel && !ir::continues_step(&op)) add(kernel);
      if (llvm::isa<ir::KernelOp>(op)) ++result_.kernels;
    }
    result_.program.arena_bytes = entry(workspace_ + ir::round_up(largest(workspaces_), kRegionAlignment));
    result_.program.formulas = formulas_.formulas();
    result_.steps = summarize_steps(sources_);
    result_.probes = find_probes(sources_);
  }

  Compilation finish() { return std::move(result_); }

 private:
  /// What stands for the size in the program.
  int64_t entry(Size size) {
    return ir::SizeScope::symbols().empty() ? size.pinned() : formulas_.place_of(size);
  }

  Operand own_operand(int64_t argument, Size offset, Size bytes, bool is_written) {
    return {argument, entry(offset), kWidestAccess, entry(bytes), is_written};
  }

  Operand operand_for(Value buffer, bool is_written) {
    const Size bytes = ir::size_of(buffer) * ir::bytes_of(ir::element_of(buffer));
    if (auto alloc = buffer.getDefiningOp<ir::AllocOp>())
      return own_operand(-1, ir::offset_of(alloc) + (alloc.getPrepared() ? temporary_bytes_ : 0), bytes,
                         is_written);
    Operand operand =
        own_operand(llvm::cast<mlir::BlockArgument>(buffer).getArgNumber(), 0, bytes, is_written);
    if (operand.argument < std::ssize(options_.alignments))
      operand.alignment = options_.alignments[operand.argument];
    return operand;
  }

  void add(ir::CallOp call) {
    sources_.push_back(call);
    const int64_t id = call.getIdAttr().getInt();
    Step& step = result_.program.steps.emplace_back(
        Step{.kind = Step::Kind::Call, .settings = {id}, .runs_beside = call->hasAttr(ir::kBesideAttribute)});
    for (mlir::OpOperand& use : call->getOpOperands())
      step.operands.push_back(operand_for(use.get(), ir::may_write(call, use.getOperandNumber())));
    if (const auto settings = call->getAttrOfType<mlir::DenseI64ArrayAttr>(ir::kSettingsAttribute)) {
      step.kind = call.getCallee() == "matmul" ? Step::Kind::Matmul : Step::Kind::Convolution;
      step.settings.clear();
      for (const Size size : ir::as_sizes(settings)) step.settings.push_back(entry(size));
    } else if (call.getCallee() == llvm::StringRef(ir::kAttentionCallee)) {
      step.kind = Step::Kind::Attention;
      ++result_.kernels;
    } else if (call.getCallee() == "check") {
      const std::string name = "check" + std::to_string(id);
      write_assertion(code_, name, options_.describe_failure(id));
      step.kind = Step::Kind::Check;
      step.ways = {{{name, entry(1)}}};
    }
  }

  void add(ir::KernelOp first) {
    std::deque<Launch> launches;
    launches.emplace_back(first, Grain::Usual);
    for (const Grain grain : {Grain::Fine, Grain::Coarse}) {
      if (!result_.program.tunes || first.getPrepares()) break;
      const ir::Shape shape = launches.emplace_back(first, grain).shape();
      if (std::ranges::count(launches, shape, &Launch::shape) > 1) launches.pop_back();
    }

    Step step;
    ir::Dims alignments;
    for (const Value buffer : launches.front().buffers()) {
      step.operands.push_back(operand_for(buffer, launches.front().writes(buffer)));
      alignments.push_back(step.operands.back().alignment);
    }
    // Tuning has no symbols, so a way without a workspace may be given one that it does not look at.
    const bool has_workspace =
        llvm::any_of(launches, [](const Launch& way) { return way.workspace_bytes() != 0; });
    // Kernels are all in one branch of a graph, and so never meet in these.
    if (has_workspace)
      step.operands.insert(step.operands.end(),
                           {own_operand(-1, workspace_, 0, false), own_operand(counters_, 0, 0, false)});
    if (!ir::SizeScope::symbols().empty()) step.operands.push_back(own_operand(counters_ + 1, 0, 0, false));

    for (const Launch& launch : launches) {
      workspaces_.push_back(launch.workspace_bytes());
      step.ways.push_back(write(launch, alignments));
    }
    (first.getPrepares() ? result_.program.preparation : result_.program.steps).push_back(std::move(step));
    if (!first.getPrepares()) sources_.push_back(first);
  }

  std::vector<runtime::cuda::Launch> write(const Launch& launch, ir::Ints alignments) {
    const auto [known, is_new] = numbers_.try_emplace(launch.key(alignments), numbers_.size());
    std::vector<runtime::cuda::Launch> phases;
    for (size_t phase = 0; phase < launch.phases(); ++phase) {
      if (launch.blocks(phase) > kMaxBlocks)
        throw std::runtime_error("a kernel is too large for a GPU. Use smaller tensors.");
      const std::string name = "kernel" + std::to_string(known->second) + "_" + std::to_string(phase);
      if (is_new) launch.write(code_, name, phase, alignments);
      phases.push_back({name, entry(launch.blocks(phase))});
    }
    return phases;
  }

  const Options& options_;
  mlir::ModuleOp code_;
  int64_t counters_;  ///< Their argument.
  Compilation result_;
  FormulaWriter formulas_;
  Size temporary_bytes_;
  Size workspace_;
  ir::Shape workspaces_;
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
    // A library's call cannot be skipped after a failed check, so with a Status it writes only temporaries.
    if (pass.run != (options.describe_failure ? passes::lower_checks : passes::write_in_place))
      runner.run(pass, {.vector_bytes = kWidestAccess, .is_gpu = true});
  }
  load_gpu_dialects(*module.getContext());
  const mlir::OwningOpRef<mlir::ModuleOp> code =
      mlir::ModuleOp::create(mlir::UnknownLoc::get(module.getContext()));
  // Timing would choose other orders of summation from run to run.
  const bool tunes =
      common.tuning.seconds > 0 && ir::SizeScope::symbols().empty() && !options.precision.deterministic;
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
