// An entry is one file: a checksum of its name and contents, then the contents.
#include "codegen/disk_cache.h"

#include <fcntl.h>
#include <filesystem>
#include <gnu/libc-version.h>
#include <link.h>
#include <map>
#include <mutex>
#include <sys/stat.h>
#include <unistd.h>

#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>

namespace braze::codegen {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".braze";
// A process looks at the folder's size whenever it has written this share of the limit.
constexpr int64_t kPrunesPerLimit = 16;

std::string digest(std::initializer_list<std::string_view> parts) {
  llvm::BLAKE3 hasher;
  for (const std::string_view part : parts)
    hasher.update(std::to_string(part.size()) + ":" + std::string(part));
  return llvm::toHex(hasher.final(), /*LowerCase=*/true);
}

/// The notes of the loaded library that holds this code. Its build ID is among them.
std::string find_build_notes() {
  std::string notes;
  const auto visit = [](dl_phdr_info* library, size_t, void* found) {
    const auto here = reinterpret_cast<uintptr_t>(&find_build_notes) - library->dlpi_addr;
    const llvm::ArrayRef segments(library->dlpi_phdr, library->dlpi_phnum);
    if (llvm::none_of(segments,
                      [&](const auto& s) { return s.p_type == PT_LOAD && here - s.p_vaddr < s.p_memsz; }))
      return 0;
    for (const auto& segment : segments) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto* start = reinterpret_cast<const char*>(library->dlpi_addr + segment.p_vaddr);
      if (segment.p_type == PT_NOTE) static_cast<std::string*>(found)->append(start, segment.p_memsz);
    }
    return 1;
  };
  dl_iterate_phdr(visit, &notes);
  return notes;
}

const std::string& build_notes() {
  static const std::string notes = find_build_notes();
  return notes;
}

/// Whether this process has written enough to the folder to look at its size. Its first write always counts.
bool is_time_to_prune(const std::string& folder, int64_t bytes, int64_t max_bytes) {
  static std::mutex mutex;
  static auto* const written = new std::map<std::string, int64_t>();
  const std::scoped_lock lock(mutex);
  const auto [entry, is_first] = written->try_emplace(folder, 0);
  entry->second += bytes;
  if (!is_first && entry->second < max_bytes / kPrunesPerLimit) return false;
  entry->second = 0;
  return true;
}

}  // namespace

bool DiskCache::enabled() const { return !folder_.empty() && max_bytes_ > 0 && !build_notes().empty(); }

std::string DiskCache::name_for(std::string_view key) {
  return digest({build_notes(), LLVM_VERSION_STRING, gnu_get_libc_version(), key});
}

std::string DiskCache::path_of(const std::string& name) const {
  return folder_ + "/" + name + std::string(kExtension);
}

bool DiskCache::has(const std::string& name) const { return llvm::sys::fs::is_regular_file(path_of(name)); }

std::optional<std::string> DiskCache::read(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  // As a volatile file it is read rather than mapped, which would crash if somebody cut it short.
  const auto file = llvm::MemoryBuffer::getFile(path_of(name), /*IsText=*/false,
                                                /*RequiresNullTerminator=*/true, /*IsVolatile=*/true);
  if (!file) return std::nullopt;
  const auto [checksum, contents] = (*file)->getBuffer().split('\n');
  if (checksum != digest({name, contents})) return std::nullopt;
  utimensat(AT_FDCWD, path_of(name).c_str(), nullptr, 0);
  return contents.str();
}

void DiskCache::write(const std::string& name, std::string_view contents) const {
  namespace files = llvm::sys::fs;
  // Entries are code that will be run, so the folder is the user's alone.
  if (std::ssize(contents) > max_bytes_ || files::create_directories(folder_, true, files::owner_all)) return;
  int descriptor = -1;
  llvm::SmallString<256> partial;
  if (files::createUniqueFile(path_of("partial-%%%%%%%%%%%%"), descriptor, partial, files::OF_None,
                              files::owner_read | files::owner_write)) {
    return;
  }
  llvm::raw_fd_ostream stream(descriptor, /*shouldClose=*/true);
  stream << digest({name, contents}) << '\n' << contents;
  stream.close();
  if (stream.has_error() || files::rename(partial, path_of(name))) unlink(partial.c_str());
  stream.clear_error();
  if (is_time_to_prune(folder_, std::ssize(contents), max_bytes_)) prune();
}

void DiskCache::prune() const {
  std::multimap<fs::file_time_type, std::pair<fs::path, int64_t>, std::greater<>> newest_first;
  std::error_code error;
  for (fs::directory_iterator entry(folder_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code gone;
    const auto bytes = static_cast<int64_t>(entry->file_size(gone));
    if (!gone && entry->path().extension() == kExtension)
      newest_first.emplace(entry->last_write_time(gone), std::pair(entry->path(), bytes));
  }
  // Leaves room for what comes before the next look.
  int64_t room = max_bytes_ - (max_bytes_ / kPrunesPerLimit);
  for (const auto& [time, file] : newest_first) {
    room -= file.second;
    if (room < 0) fs::remove(file.first, error);
  }
}

}  // namespace braze::codegen
