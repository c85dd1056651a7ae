#pragma once

#include <llvm/IR/Constants.h>
#include <llvm/Support/LEB128.h>

#include "codegen/cpu/kernel_library.h"
#include "runtime/library/image.h"

namespace braze::codegen {

/// Writes an object file that defines runtime::Image, and has the summary in a section of its own. The
/// contents and the program come to it through runtime::transfer.
class ImageWriter {
 public:
  explicit ImageWriter(const LoadedKernels& loaded);

  void operator()(int64_t number) { llvm::encodeULEB128(number, contents_); }
  void operator()(runtime::KernelFunction kernel) { (*this)(numbers_.at(kernel)); }

  llvm::SmallString<0> finish(const std::vector<std::string>& blocks, llvm::StringRef summary,
                              const Machine& machine);

 private:
  llvm::GlobalVariable* add(llvm::Constant* value);
  llvm::GlobalVariable* add_bytes(llvm::StringRef bytes);
  llvm::GlobalVariable* add_table(llvm::ArrayRef<llvm::Constant*> pointers);

  llvm::LLVMContext context_;
  llvm::Module module_{"image", context_};
  llvm::PointerType* pointer_ = llvm::PointerType::getUnqual(context_);
  llvm::SmallVector<llvm::Constant*> kernels_{llvm::ConstantPointerNull::get(pointer_)};
  std::unordered_map<runtime::KernelFunction, int64_t> numbers_;
  llvm::SmallString<0> bytes_;
  llvm::raw_svector_ostream contents_{bytes_};
};

}  // namespace braze::codegen
