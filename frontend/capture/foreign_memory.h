#pragma once

#include "frontend/capture/session.h"

namespace braze::internal {

/// The memory that the host can change unseen during one call. An op cannot put off reading it.
class ForeignMemory {
 public:
  /// The host may hold a pointer into the storage from now on, or no longer does.
  void expose(c10::StorageImpl* storage);
  void cover(const c10::StorageImpl* storage) { exposed_.erase(storage); }
  bool is_exposed(const at::Tensor& tensor) const;

  /// Replaces the op's foreign arguments by copies; with `all_of_host`, all that are the host's. Returns
  /// false if that does not suffice, since the op writes one or a pending op does.
  bool copy_inputs(const Dispatch& call, const SlotTable& slots, bool all_of_host, Listener* listener) const;

 private:
  bool is_foreign(const c10::StorageImpl* storage, const SlotTable& slots) const;

  ska::flat_hash_map<const c10::StorageImpl*, WeakStorage> exposed_;
};

}  // namespace braze::internal
