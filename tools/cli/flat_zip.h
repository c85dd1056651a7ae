#pragma once

#include <map>

#include "tools/cli/files.h"

namespace braze::cli {

/// A zip file without a top folder, as PyTorch 2.7 writes a .pt2. LibTorch's reader takes none of those.
class FlatZip {
 public:
  /// Nothing if a member lies in a folder.
  static std::optional<FlatZip> open(const Path& path);

  std::vector<std::string> names() const;
  size_t size_of(const std::string& name) const { return sizes_.at(name); }
  c10::DataPtr read(const std::string& name) const;

 private:
  std::shared_ptr<void> file_;
  std::map<std::string, size_t> sizes_;
};

}  // namespace braze::cli
