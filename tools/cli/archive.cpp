#include "tools/cli/archive.h"

#include <caffe2/serialize/in_memory_adapter.h>
#include <fstream>

namespace braze::cli {
namespace {

constexpr size_t kBestCompression = 1032;
constexpr size_t kZipEndBytes = 22;

/// The last record of a zip file ends with the length of the comment that follows it.
bool has_zip_end(const Path& path, size_t file_bytes) {
  std::string tail(std::min<size_t>(file_bytes, kZipEndBytes + UINT16_MAX), 0);
  std::ifstream(path, std::ios::binary)
      .seekg(-std::ssize(tail), std::ios::end)
      .read(tail.data(), std::ssize(tail));
  const size_t start = tail.rfind("PK\5\6");
  if (start == std::string::npos || start + kZipEndBytes > tail.size()) return false;
  uint16_t comment_bytes = 0;
  std::memcpy(&comment_bytes, &tail[start + kZipEndBytes - sizeof(comment_bytes)], sizeof(comment_bytes));
  return start + kZipEndBytes + comment_bytes == tail.size();
}

}  // namespace

template <typename Source>
void Archive::open(const Source& source) {
  try {
    reader_ = std::make_unique<caffe2::serialize::PyTorchStreamReader>(source);
    names_ = reader_->getAllRecords();
  } catch (const std::exception& error) {
    pass_on_lack_of_memory(error);
    fail(
        "this zip file is damaged, or not one that this PyTorch writes. Save the model with "
        "torch.export.save.");
  }
}

Archive::Archive(const Path& path) : file_bytes_(std::filesystem::file_size(path)) {
  if (!has_zip_end(path, file_bytes_)) fail("the archive is truncated. Copy or save it again.");
  flat_ = FlatZip::open(path);
  if (flat_) {
    names_ = flat_->names();
  } else {
    open(path.string());
  }
}

Archive::Archive(c10::Storage contents) : contents_(std::move(contents)), file_bytes_(contents_.nbytes()) {
  open(std::make_shared<caffe2::serialize::MemoryReadAdapter>(contents_.data(), file_bytes_));
}

c10::Storage Archive::read(const std::string& name, size_t at_most) const {
  if (!has(name)) fail("the archive lacks ", name, ". Save the model again with torch.export.save.");
  try {
    const size_t bytes = flat_ ? flat_->size_of(name) : reader_->getRecordSize(name);
    if (bytes > std::min(at_most, kBestCompression * file_bytes_))
      fail(name, " claims ", bytes, " bytes, which passes its limit. Save the model again.");
    return {c10::Storage::use_byte_size_t(), bytes,
            flat_ ? flat_->read(name) : std::get<0>(reader_->getRecord(name)), nullptr, /*resizable=*/false};
  } catch (const c10::Error& error) {
    pass_on_lack_of_memory(error);
    fail(name, " is damaged in the archive. Copy or save it again.");
  }
}

std::string Archive::read_text(const std::string& name) const {
  const c10::Storage record = read(name, kMaxJsonBytes);
  const auto* text = static_cast<const char*>(record.data());
  return {text, text + record.nbytes()};
}

}  // namespace braze::cli
