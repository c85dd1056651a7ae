#pragma once

#include <optional>
#include <string>

namespace braze::codegen {

/// A folder of entries that any number of processes share. Nothing here fails: trouble only costs the
/// caching.
class DiskCache {
 public:
  /// An empty folder name or a limit of zero turns the cache off.
  DiskCache(std::string folder, int64_t max_bytes) : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  bool enabled() const;

  /// The name of the entry for `key`, under this build of Braze and these versions of LLVM and the C library.
  static std::string name_for(std::string_view key);

  bool has(const std::string& name) const;
  /// Nothing if the entry is missing or damaged.
  std::optional<std::string> read(const std::string& name) const;
  /// Makes room by removing the entries that were used longest ago.
  void write(const std::string& name, std::string_view contents) const;

 private:
  std::string path_of(const std::string& name) const;
  void prune() const;

  std::string folder_;
  int64_t max_bytes_;
};

}  // namespace braze::codegen
