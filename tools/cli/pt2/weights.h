#pragma once

#include <braze/internal/subject.h>

#include "tools/cli/archive.h"

namespace braze::cli {

/// The tensors of an exported program. None is unpickled.
class Weights {
 public:
  Weights(const Archive& archive, const std::string& model);

  /// Tied weights share their storage.
  at::Tensor load(const std::string& name);

 private:
  const Archive& archive_;
  /// The folder and the description of each.
  std::map<std::string, std::pair<std::string, Json>> entries_;
  std::map<std::string, c10::Storage> storages_;
};

}  // namespace braze::cli
