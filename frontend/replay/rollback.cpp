#include "frontend/replay/rollback.h"

namespace braze::internal {

void Rollback::save(const c10::Storage& storage, int64_t offset, size_t bytes) {
  Range& range = ranges_.emplace_back(storage, offset, bytes);
  if (storage.device().is_cpu()) {
    const std::byte* start = static_cast<std::byte*>(data_of(storage)) + offset;
    host_bytes_.insert(host_bytes_.end(), start, start + bytes);
  } else {
    range.copy = own(allocate_on(storage.device(), bytes), bytes);
    copy_bytes(range.copy, storage, offset);
  }
}

void Rollback::save(at::Generator generator) {
  const std::scoped_lock lock(generator.mutex());
  generators_.emplace_back(generator, generator.get_state());
}

Rollback Rollback::with_present_values() const {
  Rollback present;
  for (const Range& range : ranges_) {
    if (range.offset + range.bytes <= range.storage.nbytes())
      present.save(range.storage, range.offset, range.bytes);
  }
  for (const auto& [generator, state] : generators_) present.save(generator);
  return present;
}

void Rollback::undo() const {
  const std::byte* next = host_bytes_.data();
  for (const auto& [storage, offset, bytes, copy] : ranges_) {
    const std::byte* saved = std::exchange(next, next + (copy ? 0 : bytes));
    if (offset + bytes > storage.nbytes()) continue;
    std::byte* start = static_cast<std::byte*>(storage.mutable_data()) + offset;
    if (copy) {
      copy_bytes(borrow(start, bytes, copy.device()), copy);
    } else {
      std::copy_n(saved, bytes, start);
    }
  }
  for (auto [generator, state] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

}  // namespace braze::internal
