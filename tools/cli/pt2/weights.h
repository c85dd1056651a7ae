#pragma once

#include <set>

#include "tools/cli/pt2/saved_tensors.h"

namespace braze::cli {

/// The tensors of an exported program. No pickle code runs.
class Weights {
 public:
  /// `lists` are the members of the archive that name them.
  Weights(const Archive& archive, const std::vector<std::string>& lists);

  /// Tied weights share their storage.
  at::Tensor load(const std::string& name);
  /// PyTorch 2.7 gives tied weights one name in the graph. Each call returns another of those that they had.
  std::string claim_name(const std::string& name);

 private:
  struct Entry {
    const Archive* archive = nullptr;
    std::optional<SavedTensor> tensor;

    bool operator==(const Entry&) const = default;
  };

  std::deque<Archive> inner_archives_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> claimed_;
  std::map<std::pair<const Archive*, std::string>, c10::Storage> storages_;
};

}  // namespace braze::cli
