#include "frontend/storage/stamp.h"

#include <sys/stat.h>

#include <torch/csrc/autograd/variable.h>

#include "frontend/storage/table.h"
#include "frontend/support/threads.h"

namespace braze::internal {
namespace {

constexpr size_t kSampledWords = 32;
constexpr size_t kBytesPerTask = 128 << 10;

uint64_t hash_of(std::span<const std::byte> bytes) {
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

uint64_t checksum_of(std::span<const std::byte> bytes) {
  if (bytes.size() <= kBytesPerTask) return hash_of(bytes);
  std::vector<uint64_t> pieces((bytes.size() + kBytesPerTask - 1) / kBytesPerTask);
  const auto work = [&](int thread, int team_size) {
    for (size_t i = pieces.size() * thread / team_size; i < pieces.size() * (thread + 1) / team_size; ++i)
      pieces[i] = hash_of(
          bytes.subspan(i * kBytesPerTask, std::min(kBytesPerTask, bytes.size() - (i * kBytesPerTask))));
  };
  const runtime::Host host = libtorch_host();
  host.max_threads > 1 ? host.run_team(work) : work(0, 1);
  return hash_of(std::as_bytes(std::span(pieces)));
}

/// A raw pointer from before the watch began escapes it. This sees most of what is written through one.
uint64_t sample_of(std::span<const std::byte> bytes) {
  std::array<uint64_t, kSampledWords + 1> words{};
  for (size_t i = 0; i < words.size(); ++i)
    std::memcpy(&words[i], &bytes[(bytes.size() - sizeof(uint64_t)) * i / kSampledWords], sizeof(uint64_t));
  return hash_of(std::as_bytes(std::span(words)));
}

template <typename Impl>
size_t references_to(const Impl& object) {
  return c10::raw::intrusive_ptr::use_count(const_cast<Impl*>(&object));
}

/// DLPack may hold the very tensor. Only Python's count tells, since C++ modules hold theirs in several
/// places.
bool is_held_elsewhere(const c10::TensorImpl& tensor, size_t known) {
  if (tensor.pyobj_slot()->load_pyobj() == nullptr) return false;
  const auto* autograd = static_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  const bool has_accumulator = autograd != nullptr && !autograd->grad_accumulator_.expired();
  return references_to(tensor) > known + 1 + (has_accumulator ? 1 : 0);
}

}  // namespace

Holders Holders::count(const c10::StorageImpl& storage, size_t storage_references,
                       const c10::TensorImpl* tensor, size_t tensor_references) {
  // A storage's Python object has to ask for a pointer, as a tensor does.
  const size_t of_python = storage.pyobj_slot()->load_pyobj() != nullptr ? 1 : 0;
  const bool is_alone = references_to(storage) <= storage_references + of_python + 1;
  if (tensor == nullptr) return {is_alone};
  return {is_alone && !is_held_elsewhere(*tensor, tensor_references), version_of(*tensor).value_or(0)};
}

/// A private mapping shows what is written to its file, in the pages that it has not changed itself.
std::array<int64_t, 2> Stamper::time_of(const at::MapAllocator* file) {
  if (file == last_file_) return last_time_;
  struct stat status{};
  if (file != nullptr) stat(file->filename(), &status);
  last_file_ = file;
  return last_time_ = {status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

Stamp Stamper::stamp(c10::StorageImpl& storage, const Holders& holders, std::span<const std::byte> part) {
  if (part.size() <= kBytesCheckedInFull) return {part.size(), checksum_of(part)};
  if (is_private(storage)) {
    uint64_t serial = serial_of_watch(storage);
    if (serial == 0 && holders.is_alone) serial = watch(storage);
    if (serial != 0)
      return {part.size(), sample_of(part), serial,
              part.data(), holders.version, time_of(mapped_file_of(storage))};
  }
  bytes_read_ += std::ssize(part);
  return {part.size(), checksum_of(part)};
}

}  // namespace braze::internal
