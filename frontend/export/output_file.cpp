#include "frontend/export/output_file.h"

#include <fcntl.h>
#include <random>
#include <unistd.h>

namespace braze::internal {

namespace fs = std::filesystem;

OutputFile::OutputFile(const fs::path& path) : path_(path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (path.empty()) fail(ENOENT);
  if (fs::is_directory(status) || !path.has_filename()) fail(EISDIR);
  if (fs::exists(status) && !fs::is_regular_file(status)) return;
  target_ = fs::weakly_canonical(fs::absolute(path), error);
  if (error) fail(error.value());
  if (access((target_.parent_path() / "").c_str(), W_OK) != 0) fail(errno);
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void OutputFile::fail(int error) const {
  throw std::runtime_error("cannot write '" + path_.string() +
                           "': " + std::generic_category().message(error) +
                           ". Name a file in a folder that exists, has room, and may be written.");
}

void OutputFile::write(std::string_view contents, bool is_executable) {
  const bool is_direct = target_.empty();
  const fs::path name =
      is_direct ? path_ : target_.parent_path() / c10::str(".braze-", std::random_device()());
  const int file = open(name.c_str(), O_WRONLY | O_CLOEXEC | (is_direct ? 0 : O_CREAT | O_EXCL),
                        is_executable ? 0777 : 0666);
  if (file < 0) fail(errno);
  if (!is_direct) draft_ = name;
  int error = 0;
  while (error == 0 && !contents.empty()) {
    const ssize_t count = ::write(file, contents.data(), contents.size());
    if (count < 0 && errno != EINTR) error = errno;
    contents.remove_prefix(std::max<ssize_t>(0, count));
  }
  if (error == 0 && !is_direct && fsync(file) != 0) error = errno;
  if (close(file) != 0 && error == 0) error = errno;
  if (error != 0) fail(error);
}

void OutputFile::commit() {
  if (!draft_.empty() && rename(draft_.c_str(), target_.c_str()) != 0) fail(errno);
  draft_.clear();
}

}  // namespace braze::internal
