#include "codegen/cpu/kernel_archive.h"

#include <llvm/Support/DataExtractor.h>
#include <llvm/Support/LEB128.h>

#include "codegen/formulas.h"

namespace braze::codegen {

std::string archive_kernels(const KernelList& kernels) {
  std::string archive;
  llvm::raw_string_ostream out(archive);
  const auto number = [&](uint64_t value) { llvm::encodeULEB128(value, out); };
  const auto text = [&](llvm::StringRef bytes) {
    number(bytes.size());
    out << bytes;
  };
  const auto size = [&](ir::Size value) {
    FormulaWriter writer;
    number(writer.place_of(value) + 1);
    for (const auto [kind, first, second] : writer.formulas()) {
      for (const int64_t part : {static_cast<int64_t>(kind), first, second}) number(part);
    }
  };
  llvm::DenseMap<const LoadedObject*, uint64_t> objects;
  number(kernels.size());
  for (const auto& kernel : kernels) {
    // An object comes with the first kernel that uses it.
    const auto [entry, is_new] = objects.try_emplace(kernel->object.get(), objects.size());
    number(entry->second);
    if (is_new) text(kernel->object->bytes());
    size(kernel->plan.workspace_bytes);
    number(kernel->plan.phases.size());
    for (const Phase& phase : kernel->plan.phases) {
      text(phase.symbol);
      size(phase.tasks);
      size(phase.parallel);
    }
  }
  return archive;
}

KernelList restore_kernels(llvm::StringRef archive) {
  const llvm::DataExtractor in(archive, /*IsLittleEndian=*/true, /*AddressSize=*/8);
  uint64_t position = 0;
  const auto number = [&] { return static_cast<int64_t>(in.getULEB128(&position)); };
  const auto text = [&] {
    const int64_t bytes = number();
    return in.getBytes(&position, bytes);
  };
  const auto size = [&] {
    std::vector<runtime::Formula> formulas(number());
    for (runtime::Formula& formula : formulas)
      formula = {static_cast<runtime::Formula::Kind>(number()), number(), number()};
    return sizes_of(formulas).at(formulas.size() - 1);
  };
  std::vector<std::shared_ptr<const LoadedObject>> objects;
  KernelList kernels(number());
  for (auto& kernel : kernels) {
    const int64_t object = number();
    if (object == std::ssize(objects))
      objects.push_back(std::make_shared<const LoadedObject>(llvm::MemoryBuffer::getMemBufferCopy(text())));
    KernelPlan plan{.workspace_bytes = size()};
    plan.phases.resize(number());
    for (Phase& phase : plan.phases) phase = {text().str(), size(), size()};
    kernel = std::make_shared<const LoadedKernel>(std::move(plan), objects.at(object));
  }
  return kernels;
}

}  // namespace braze::codegen
