#pragma once

#include <filesystem>

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/Support/raw_ostream.h>

namespace braze::codegen {

/// Writes the stages of one compilation to a new folder, if asked to.
class Dump {
 public:
  /// Nothing is written if `root` is empty.
  explicit Dump(const std::filesystem::path& root);

  bool enabled() const { return !folder_.empty(); }
  std::filesystem::path path_of(const std::string& name) const { return folder_ / name; }
  /// Throws if the file cannot be written.
  void write(const std::string& name, llvm::function_ref<void(llvm::raw_ostream&)> print) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace braze::codegen
