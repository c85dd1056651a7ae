#pragma once

#include "tools/cli/archive.h"

namespace braze::cli {

/// A strided part of an archive's member.
struct SavedTensor {
  std::string member;
  c10::ScalarType dtype = c10::kFloat;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  bool operator==(const SavedTensor&) const = default;
};

/// The entries of a dict from torch.save. One that is no plain, dense tensor has no value.
std::map<std::string, std::optional<SavedTensor>> list_saved_tensors(const Archive& archive);

}  // namespace braze::cli
