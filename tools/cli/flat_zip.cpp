#include "tools/cli/flat_zip.h"

#include <minizip/unzip.h>

#include <c10/core/CPUAllocator.h>

namespace braze::cli {
namespace {

void require_intact(bool condition) {
  if (!condition) fail("this zip file is damaged. Copy or save it again.");
}

}  // namespace

std::optional<FlatZip> FlatZip::open(const Path& path) {
  FlatZip zip;
  zip.file_ = {unzOpen64(path.c_str()), unzClose};
  require_intact(zip.file_ != nullptr);
  std::string name(UINT16_MAX, 0);
  for (int status = unzGoToFirstFile(zip.file_.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip.file_.get())) {
    unz_file_info64 member{};
    require_intact(status == UNZ_OK &&
                   unzGetCurrentFileInfo64(zip.file_.get(), &member, name.data(), name.size(), nullptr, 0,
                                           nullptr, 0) == UNZ_OK);
    if (name.find('/') < member.size_filename) return std::nullopt;
    zip.sizes_[name.substr(0, member.size_filename)] = member.uncompressed_size;
  }
  return zip;
}

std::vector<std::string> FlatZip::names() const {
  std::vector<std::string> names;
  names.reserve(sizes_.size());
  for (const auto& [name, size] : sizes_) names.push_back(name);
  return names;
}

c10::DataPtr FlatZip::read(const std::string& name) const {
  require_intact(unzLocateFile(file_.get(), name.c_str(), /*iCaseSensitivity=*/1) == UNZ_OK &&
                 unzOpenCurrentFile(file_.get()) == UNZ_OK);
  const size_t bytes = size_of(name);
  c10::DataPtr data = c10::GetCPUAllocator()->allocate(bytes);
  for (size_t done = 0; done < bytes;) {
    const int count = unzReadCurrentFile(file_.get(), static_cast<char*>(data.mutable_get()) + done,
                                         std::min<size_t>(bytes - done, INT_MAX));
    require_intact(count > 0);
    done += count;
  }
  // This compares the checksum.
  require_intact(unzCloseCurrentFile(file_.get()) == UNZ_OK);
  return data;
}

}  // namespace braze::cli
