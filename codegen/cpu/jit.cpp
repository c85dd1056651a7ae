#include "codegen/cpu/jit.h"

#include <atomic>

#include <llvm/ExecutionEngine/Orc/LLJIT.h>

#include "codegen/library_functions.h"

namespace braze::codegen {
namespace {

void check(llvm::Error error) {
  if (error) throw std::runtime_error("loading generated code failed: " + llvm::toString(std::move(error)));
}

template <typename T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::forward<T>(*result);
}

llvm::orc::LLJIT& jit() {
  // Never destroyed: a compiled function in a static variable may outlive every other static.
  static llvm::orc::LLJIT* const instance =
      checked(llvm::orc::LLJITBuilder().setPlatformSetUp(llvm::orc::setUpInactivePlatform).create())
          .release();
  return *instance;
}

}  // namespace

LoadedObject::LoadedObject(std::unique_ptr<llvm::MemoryBuffer> object) : object_(std::move(object)) {
  load_vector_library();
  static std::atomic<int64_t> count = 0;
  library_ = &checked(jit().createJITDylib("braze-" + std::to_string(count++)));
  check(jit().addObjectFile(*library_,
                            llvm::MemoryBuffer::getMemBuffer(*object_, /*RequiresNullTerminator=*/false)));
}

LoadedObject::~LoadedObject() {
  llvm::consumeError(library_->getExecutionSession().removeJITDylib(*library_));
}

runtime::KernelFunction LoadedObject::find(const std::string& symbol) const {
  return checked(jit().lookup(*library_, symbol)).toPtr<runtime::KernelFunction>();
}

}  // namespace braze::codegen
