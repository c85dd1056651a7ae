#include "codegen/cpu/machine.h"

#include <mutex>
#include <stdexcept>

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

namespace braze::codegen {
namespace {

llvm::Triple host_triple() { return llvm::Triple(llvm::sys::getProcessTriple()); }

const llvm::Target& native_target() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(host_triple(), error);
  if (target == nullptr) throw std::runtime_error("LLVM cannot generate code for this machine: " + error);
  return *target;
}

std::unique_ptr<llvm::MCSubtargetInfo> describe(const std::string& cpu, const std::string& features) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      native_target().createMCSubtargetInfo(host_triple(), cpu, features));
}

void check_runs_here(const std::string& cpu) {
  if (!describe("", "")->isCPUStringValid(cpu))
    throw std::runtime_error("LLVM knows no processor '" + cpu + "'");
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (const llvm::SubtargetFeatureKV& feature : describe(cpu, "")->getEnabledProcessorFeatures()) {
    if (host.contains(feature.Key) && !host.lookup(feature.Key)) {
      throw std::runtime_error("code for '" + cpu + "' needs " + feature.Key +
                               ", which this processor lacks");
    }
  }
}

}  // namespace

Machine::Machine(const std::string& cpu, int64_t threads) : cpu_(cpu) {
  if (cpu.empty()) {
    cpu_ = llvm::sys::getHostCPUName();
    llvm::SubtargetFeatures features;
    for (const auto& feature : llvm::sys::getHostCPUFeatures())
      features.AddFeature(feature.first(), feature.second);
    features_ = features.getString();
  } else {
    check_runs_here(cpu);
  }
  target_ = {.vector_bytes = 16, .vector_registers = host_triple().isAArch64() ? 32 : 16, .threads = threads};
  if (host_triple().isX86()) {
    const std::unique_ptr<llvm::MCSubtargetInfo> info = describe(cpu_, features_);
    if (info->checkFeatures("+avx")) target_.vector_bytes = 32;
    if (info->checkFeatures("+avx512f"))
      target_ = {.vector_bytes = 64, .vector_registers = 32, .threads = threads};
  }
}

std::unique_ptr<llvm::TargetMachine> Machine::create_target_machine() const {
  llvm::TargetOptions options;
  // Only the multiply-adds that the graph asks for are fused.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      native_target().createTargetMachine(host_triple(), cpu_, features_, options, llvm::Reloc::PIC_,
                                          llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

}  // namespace braze::codegen
