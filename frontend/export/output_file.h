#pragma once

#include <filesystem>

#include <braze/internal/flat.h>

namespace braze::internal {

/// A file that is replaced whole or not at all. Errors are std::runtime_errors.
class BRAZE_EXPORT OutputFile {
 public:
  /// Fails now if the file could not be written later.
  explicit OutputFile(const std::filesystem::path& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// To a draft beside it.
  void write(std::string_view contents, bool is_executable = false);
  void commit();

 private:
  [[noreturn]] void fail(int error) const;

  std::filesystem::path path_;
  std::filesystem::path
      target_;  ///< Behind any links. Empty for a device or a pipe, which is written directly.
  std::filesystem::path draft_;
};

}  // namespace braze::internal
