#pragma once

#include <c10/core/StorageImpl.h>

// Host code can reach a tensor's memory without an op: data_ptr(), accessors, printing, torch::save. These
// hooks report each such access to the session first.
namespace braze::internal {

/// Installs the hooks once. Returns false if the system forbids it; nothing can be deferred safely then.
bool install_data_hooks();

/// Marks a storage whose contents are pending, so that an access from any thread finds its session.
void mark_pending(c10::StorageImpl& storage);

/// Turns the hooks off on this thread while Braze itself handles tensors.
class MuteDataHooks {
 public:
  MuteDataHooks();
  MuteDataHooks(const MuteDataHooks&) = delete;
  MuteDataHooks& operator=(const MuteDataHooks&) = delete;
  ~MuteDataHooks();

 private:
  bool was_muted_;
};

}  // namespace braze::internal
