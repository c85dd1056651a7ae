// Runs Braze's passes on a .mlir file: `braze-opt --braze-simplify graph.mlir`.
#include <llvm/ADT/StringSet.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>

#include "ir/ops.h"
#include "passes/passes.h"

namespace {

using braze::passes::FuncOp;
using GraphPass = braze::passes::Pass;
using braze::passes::Target;

struct TargetOptions : mlir::PassPipelineOptions<TargetOptions> {
  Option<int64_t> vector_bytes{*this, "vector-bytes", llvm::cl::init(Target().vector_bytes)};
  Option<int64_t> vector_registers{*this, "vector-registers", llvm::cl::init(Target().vector_registers)};
  Option<int64_t> threads{*this, "threads", llvm::cl::init(Target().threads)};
  Option<bool> is_gpu{*this, "gpu", llvm::cl::init(false)};
  Option<bool> has_i16_pairs{*this, "i16-pairs", llvm::cl::init(false)};
  Option<bool> has_bf16_pairs{*this, "bf16-pairs", llvm::cl::init(false)};
  Option<bool> has_byte_quads{*this, "byte-quads", llvm::cl::init(false)};
};

/// What the pipeline ensures for each pass, and a file may not.
mlir::LogicalResult check_input(const GraphPass& pass, const Target& target, FuncOp function) {
  if (target.vector_bytes < 8 || target.vector_registers < 8) {
    return function.emitError("the target needs at least 8 vector registers of at least 8 bytes");
  }
  if (!function.getBody().hasOneBlock()) return function.emitError("a graph is a function of one block");
  if (!pass.needs_addresses) return mlir::success();
  if (function.getNumResults() > 0 ||
      !llvm::all_of(function.getArgumentTypes(), llvm::IsaPred<mlir::MemRefType>)) {
    return function.emitError("at this stage, a graph takes only buffers and returns nothing");
  }
  for (mlir::Operation& op : function.front()) {
    if (llvm::any_of(op.getOpOperands(), braze::passes::lacks_address)) {
      return op.emitError("an operand has no address; run --braze-legalize-views first");
    }
  }
  return mlir::success();
}

class Adaptor : public mlir::PassWrapper<Adaptor, mlir::OperationPass<FuncOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Adaptor)

  Adaptor(const GraphPass& pass, const Target& target) : pass_(pass), target_(target) {}

 protected:
  void runOnOperation() override {
    if (mlir::failed(check_input(pass_, target_, getOperation()))) return signalPassFailure();
    pass_.run(getOperation(), target_);
  }

 private:
  GraphPass pass_;
  Target target_;
};

void register_passes(const std::string& flag, llvm::StringRef summary, llvm::ArrayRef<GraphPass> passes) {
  mlir::PassPipelineRegistration<TargetOptions>(
      flag, summary, [passes](mlir::OpPassManager& manager, const TargetOptions& options) {
        const Target target{
            options.vector_bytes,  options.vector_registers, std::max<int64_t>(1, options.threads),
            options.is_gpu,        options.has_i16_pairs,    options.has_bf16_pairs,
            options.has_byte_quads};
        for (const GraphPass& pass : passes)
          manager.addNestedPass<FuncOp>(std::make_unique<Adaptor>(pass, target));
      });
}

}  // namespace

int main(int argc, char** argv) {
  llvm::StringSet<> flags;
  for (const GraphPass& pass :
       llvm::concat<const GraphPass>(braze::passes::pipeline(), braze::passes::gpu_pipeline())) {
    const auto [flag, is_new] = flags.insert(("braze-" + pass.name).str());
    if (is_new) register_passes(flag->getKey().str(), pass.summary, pass);
  }
  register_passes("braze-pipeline", "All of Braze's passes", braze::passes::pipeline());
  register_passes("braze-gpu-pipeline", "All of Braze's passes for a GPU", braze::passes::gpu_pipeline());

  mlir::DialectRegistry registry;
  registry.insert<braze::ir::BrazeDialect, mlir::func::FuncDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Runs Braze's passes\n", registry));
}
