#pragma once

#include <memory>
#include <string>
#include <vector>

#include "passes/target.h"

namespace llvm {
class TargetMachine;
}

namespace braze::codegen {

/// A processor to generate code for.
class Machine {
 public:
  /// `cpu` is an LLVM processor name, or empty for the host. Throws if the host could not run its code.
  Machine(const std::string& cpu, int64_t threads);
  /// Any processor whose LLVM back end has been initialised. Its code cannot be loaded here.
  static Machine foreign(std::string triple, std::string cpu, int64_t threads);
  /// For a library, whose code uses only the features that it can check for. Throws for an unknown `target`.
  static Machine deployed(const std::string& target, int64_t threads);

  /// Those of runtime::optional_features() that the code may use.
  std::vector<std::string> optional_features() const;
  const passes::Target& target() const { return target_; }
  /// Equal for machines that get the same code.
  std::string key() const { return cpu_ + features_ + "/" + std::to_string(target_.threads); }
  std::unique_ptr<llvm::TargetMachine> create_target_machine() const;

 private:
  Machine() = default;
  void describe_vectors(int64_t threads);

  std::string triple_;
  std::string cpu_;
  std::string features_;
  passes::Target target_;
};

}  // namespace braze::codegen
