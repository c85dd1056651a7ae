#pragma once

#include "tools/cli/archive.h"

namespace braze::cli {

/// Where a .pt2 file keeps its parts, which has changed between PyTorch's releases.
struct Contents {
  std::string program;
  /// For the weights and for the constants: a JSON list of raw members since 2.9, or else a file from
  /// torch.save.
  std::vector<std::string> tensor_lists;
};

bool is_export(const Archive& archive);
Contents contents_of(const Archive& archive);

}  // namespace braze::cli
