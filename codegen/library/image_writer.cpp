#include "codegen/library/image_writer.h"

#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

#include "codegen/library/summary.h"

namespace braze::codegen {

ImageWriter::ImageWriter(const LoadedKernels& loaded) {
  numbers_[nullptr] = 0;
  for (const auto& kernel : loaded.kernels) {
    for (const auto [phase, function] : llvm::zip(kernel->plan.phases, kernel->functions)) {
      if (!numbers_.try_emplace(function, kernels_.size()).second) continue;
      kernels_.push_back(
          llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context_), false),
                                 llvm::Function::ExternalLinkage, phase.symbol, module_));
    }
  }
}

llvm::SmallString<0> ImageWriter::finish(const std::vector<std::string>& blocks, llvm::StringRef summary,
                                         const Machine& machine) {
  const std::unique_ptr<llvm::TargetMachine> target = machine.create_target_machine();
  module_.setTargetTriple(target->getTargetTriple());
  module_.setDataLayout(target->createDataLayout());
  llvm::SmallVector<llvm::Constant*> addresses;
  for (const std::string& block : blocks) {
    llvm::GlobalVariable* variable = add_bytes(block);
    variable->setAlignment(llvm::Align(64));
    // Zeros, as in a new optimizer, then take no room in the file.
    variable->setConstant(!variable->getInitializer()->isNullValue());
    // Far from the code, where weights may pass 2 GiB.
    variable->setCodeModel(llvm::CodeModel::Large);
    addresses.push_back(variable);
  }
  llvm::GlobalVariable* image =
      add_table({add_bytes(contents_.str()), add_table(kernels_), add_table(addresses)});
  image->setName("braze_image");
  image->setLinkage(llvm::GlobalValue::ExternalLinkage);
  llvm::GlobalVariable* text = add_bytes(summary);
  text->setSection(kSummarySection);
  llvm::appendToUsed(module_, text);
  return emit_code(module_, *target, CodeForm::Object);
}

llvm::GlobalVariable* ImageWriter::add(llvm::Constant* value) {
  return new llvm::GlobalVariable(module_, value->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::PrivateLinkage, value);
}

llvm::GlobalVariable* ImageWriter::add_bytes(llvm::StringRef bytes) {
  return add(llvm::ConstantDataArray::getString(context_, bytes, /*AddNull=*/false));
}

llvm::GlobalVariable* ImageWriter::add_table(llvm::ArrayRef<llvm::Constant*> pointers) {
  return add(llvm::ConstantArray::get(llvm::ArrayType::get(pointer_, pointers.size()), pointers));
}

}  // namespace braze::codegen
