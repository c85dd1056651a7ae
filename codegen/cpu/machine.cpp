#include "codegen/cpu/machine.h"

#include <mutex>
#include <stdexcept>

#include <llvm/ADT/StringExtras.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

#include "runtime/library/features.h"

namespace braze::codegen {
namespace {

const llvm::Target& back_end(const std::string& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  if (target == nullptr) throw std::runtime_error("LLVM cannot generate code for this machine: " + error);
  return *target;
}

std::unique_ptr<llvm::MCSubtargetInfo> describe(const std::string& cpu, const std::string& features,
                                                const std::string& triple = llvm::sys::getProcessTriple()) {
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      back_end(triple).createMCSubtargetInfo(llvm::Triple(triple), cpu, features));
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

Machine::Machine(const std::string& cpu, int64_t threads)
    : triple_(llvm::sys::getProcessTriple()), cpu_(cpu) {
  if (cpu.empty()) {
    cpu_ = llvm::sys::getHostCPUName();
    llvm::SubtargetFeatures features;
    for (const auto& feature : llvm::sys::getHostCPUFeatures())
      features.AddFeature(feature.first(), feature.second);
    features_ = features.getString();
  } else {
    check_runs_here(cpu);
  }
  describe_vectors(threads);
}

Machine Machine::foreign(std::string triple, std::string cpu, int64_t threads) {
  Machine machine;
  machine.triple_ = std::move(triple);
  machine.cpu_ = std::move(cpu);
  machine.describe_vectors(threads);
  return machine;
}

Machine Machine::deployed(const std::string& target, int64_t threads) {
  const std::string triple = llvm::sys::getProcessTriple();
  const bool is_x86 = llvm::Triple(triple).isX86();
  if (target != "host" && !(is_x86 && (target == "x86-64-v3" || target == "x86-64-v4"))) {
    throw std::invalid_argument("'" + target + "' is not a target. Use host" +
                                (is_x86 ? ", x86-64-v3 or x86-64-v4." : "."));
  }
  if (!is_x86) return foreign(triple, "generic", threads);
  Machine machine = target == "host" ? Machine("", threads) : foreign(triple, target, threads);
  const std::vector<std::string> checked = machine.optional_features();
  const std::unique_ptr<llvm::MCSubtargetInfo> baseline = describe("x86-64", "");
  std::vector<std::string> changes;
  // This names every instruction set that LLVM can detect, present or not.
  const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (const llvm::StringRef feature : host.keys()) {
    if (!baseline->checkFeatures(("+" + feature).str())) changes.push_back(("-" + feature).str());
  }
  std::ranges::sort(changes);
  for (const std::string& feature : checked) changes.push_back("+" + feature);
  machine.features_ = llvm::join(changes, ",");
  return machine;
}

std::vector<std::string> Machine::optional_features() const {
  const std::unique_ptr<llvm::MCSubtargetInfo> info = describe(cpu_, features_, triple_);
  std::vector<std::string> used;
  for (const auto& [feature, present] : runtime::optional_features()) {
    if (info->checkFeatures("+" + std::string(feature))) used.emplace_back(feature);
  }
  return used;
}

void Machine::describe_vectors(int64_t threads) {
  const llvm::Triple triple(triple_);
  // Of NEON's 32 registers, the schedulers of some cores want three for early loads.
  target_ = {.vector_bytes = 16, .vector_registers = triple.isAArch64() ? 29 : 16, .threads = threads};
  if (triple.isX86()) {
    const std::unique_ptr<llvm::MCSubtargetInfo> info = describe(cpu_, features_, triple_);
    if (info->checkFeatures("+avx")) target_.vector_bytes = 32;
    if (info->checkFeatures("+avx512f"))
      target_ = {.vector_bytes = 64, .vector_registers = 32, .threads = threads};
    target_.has_i16_pairs = info->checkFeatures(target_.vector_bytes == 64 ? "+avx512bw" : "+avx2");
    target_.has_bf16_pairs = info->checkFeatures("+avx512bf16");
    target_.has_byte_quads = info->checkFeatures("+avx512vnni");
  }
}

std::unique_ptr<llvm::TargetMachine> Machine::create_target_machine() const {
  llvm::TargetOptions options;
  // Only the multiply-adds that the graph asks for are fused.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(back_end(triple_).createTargetMachine(
      llvm::Triple(triple_), cpu_, features_, options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
      llvm::CodeGenOptLevel::Default));
}

}  // namespace braze::codegen
