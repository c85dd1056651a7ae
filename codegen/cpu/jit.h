#pragma once

#include <llvm/Support/MemoryBuffer.h>

#include "runtime/program.h"

namespace llvm::orc {
class JITDylib;
}

namespace braze::codegen {

/// An object file linked into this process, for as long as this lives.
class LoadedObject {
 public:
  explicit LoadedObject(std::unique_ptr<llvm::MemoryBuffer> object);
  LoadedObject(const LoadedObject&) = delete;
  LoadedObject& operator=(const LoadedObject&) = delete;
  ~LoadedObject();

  runtime::KernelFunction find(const std::string& symbol) const;
  llvm::StringRef bytes() const { return object_->getBuffer(); }

 private:
  std::unique_ptr<llvm::MemoryBuffer> object_;
  llvm::orc::JITDylib* library_;
};

}  // namespace braze::codegen
