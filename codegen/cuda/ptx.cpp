#include "codegen/cuda/ptx.h"

#include <mutex>

#include <llvm/IRReader/IRReader.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/SourceMgr.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h>
#include <mlir/Dialect/GPU/IR/GPUDialect.h>
#include <mlir/Dialect/LLVMIR/NVVMDialect.h>
#include <mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h>

#include "codegen/llvm_code.h"

namespace braze::codegen::cuda {
namespace {

std::unique_ptr<llvm::TargetMachine> create_machine(int64_t architecture) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
  if (target == nullptr) throw std::runtime_error("LLVM cannot generate PTX: " + error);
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  // PTX 8.1 is the first with more than 4 KiB of parameters.
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, "sm_" + std::to_string(architecture), "+ptx81", options, std::nullopt));
}

std::string find_libdevice(const std::string& spare) {
  for (const std::string& toolkit : {llvm::sys::Process::GetEnv("CUDA_HOME").value_or(""),
                                     std::string(BRAZE_CUDA_TOOLKIT), std::string("/usr/local/cuda")}) {
    std::string path = toolkit + "/nvvm/libdevice/libdevice.10.bc";
    if (!toolkit.empty() && llvm::sys::fs::exists(path)) return path;
  }
  if (llvm::sys::fs::exists(spare)) return spare;
  throw std::runtime_error(
      "the kernels need the math functions of nvvm/libdevice/libdevice.10.bc. Set CUDA_HOME to a CUDA "
      "toolkit.");
}

void link_libdevice(llvm::Module& module, llvm::TargetMachine& machine, const std::string& spare) {
  const auto is_from_libdevice = [](const llvm::Function& function) {
    return function.getName().starts_with("__nv_");
  };
  if (llvm::none_of(module, is_from_libdevice)) return;
  const std::string path = find_libdevice(spare);
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library = llvm::getLazyIRFileModule(path, problem, module.getContext());
  if (library) {
    library->setTargetTriple(module.getTargetTriple());
    library->setDataLayout(module.getDataLayout());
  }
  if (!library || llvm::Linker::linkModules(module, std::move(library), llvm::Linker::LinkOnlyNeeded))
    throw std::runtime_error(path + " is damaged. Install the CUDA toolkit again.");
  for (llvm::Function& function : module) {
    if (!function.isDeclaration() && function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  optimize(module, machine, "default<O2>");
}

}  // namespace

void load_gpu_dialects(mlir::MLIRContext& context) {
  load_kernel_dialects(context);
  context.loadDialect<mlir::gpu::GPUDialect, mlir::NVVM::NVVMDialect>();
  mlir::registerNVVMDialectTranslation(context);
}

std::string lower_to_ptx(mlir::ModuleOp module, const Options& options, const Dump& dump) {
  dump.write("kernels.mlir", [&](llvm::raw_ostream& out) { module.print(out); });
  const std::unique_ptr<llvm::TargetMachine> machine = create_machine(options.architecture);
  llvm::LLVMContext context;
  // At the lowest benefit, these leave all arithmetic to the patterns that the CPU uses too.
  const std::unique_ptr<llvm::Module> code = translate(
      module, context, *machine, [](const mlir::LLVMTypeConverter& types, mlir::RewritePatternSet& patterns) {
        mlir::populateGpuToNVVMConversionPatterns(types, patterns, /*benefit=*/0);
      });
  for (llvm::Function& function : *code) {
    if (function.isDeclaration()) continue;
    function.setCallingConv(llvm::CallingConv::PTX_Kernel);
    function.addFnAttr("nvvm.reqntid", std::to_string(runtime::cuda::kBlockThreads));
    // Or ptxas would spill a register to fit one more block on a multiprocessor.
    function.addFnAttr("nvvm.minctasm", "2");
  }
  optimize(*code, *machine, "default<O2>");
  dump.write("kernels.ll", [&](llvm::raw_ostream& out) { out << *code; });
  if (options.stops_at_llvm) return std::string(emit_code(*code, *machine, CodeForm::LlvmIr));
  link_libdevice(*code, *machine, options.libdevice);
  std::string ptx(emit_code(*code, *machine, CodeForm::Assembly));
  if (dump.enabled()) ptx.insert(0, "// LLVM IR: " + dump.path_of("kernels.ll").string() + "\n");
  dump.write("kernels.ptx", [&](llvm::raw_ostream& out) { out << ptx; });
  return ptx;
}

}  // namespace braze::codegen::cuda
