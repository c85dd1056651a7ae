#pragma once

#include "frontend/capture/records.h"
#include "frontend/replay/replayer.h"
#include "frontend/replay/watchlist.h"

namespace braze::internal {

/// What the calls of one compiled function share. Safe to use from any thread.
class Function {
 public:
  struct Traits {
    bool forbids_breaks = false;  ///< Whether a graph break inside a call is an error.
    /// Whether the caller guards all that the host code reads and does. Otherwise its user keeps a contract.
    bool is_guarded = false;
  };

  Function(const Options& options, Traits traits);

  const Traits traits;
  const std::shared_ptr<const Watchlist> watchlist;
  /// A backward pass may outlive the function.
  const std::shared_ptr<Records> records;
  Replayer replayer;
};

/// Throws for one that was moved from.
Function& require(const std::shared_ptr<Function>& function);

}  // namespace braze::internal
