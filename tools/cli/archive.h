#pragma once

#include <caffe2/serialize/inline_container.h>

#include "tools/cli/flat_zip.h"

namespace braze::cli {

/// A zip file as PyTorch writes them. Names leave out the top folder.
class Archive {
 public:
  explicit Archive(const Path& path);
  /// One that is a member of another.
  explicit Archive(c10::Storage contents);

  const std::vector<std::string>& names() const { return names_; }
  bool has(const std::string& name) const { return std::ranges::find(names_, name) != names_.end(); }
  c10::Storage read(const std::string& name, size_t at_most = kMaxTensorBytes) const;
  std::string read_text(const std::string& name) const;

 private:
  template <typename Source>
  void open(const Source& source);

  c10::Storage contents_;
  std::optional<FlatZip> flat_;
  std::unique_ptr<caffe2::serialize::PyTorchStreamReader> reader_;  ///< Unless it is flat.
  std::vector<std::string> names_;
  size_t file_bytes_;
};

}  // namespace braze::cli
