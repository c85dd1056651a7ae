#pragma once

#include <ATen/Context.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "runtime/cuda/program.h"

// PyTorch's settings that kernels read. A deferred op has to see them as they were when it was called.
namespace braze::internal {

struct Switches {
  c10::ScalarType default_dtype = c10::kFloat;
  bool deterministic = false;
  bool only_warns = false;
  bool uses_onednn = true;
  bool deterministic_onednn = false;
  /// Of oneDNN's matmuls and convolutions.
  std::optional<std::array<at::Float32Precision, 2>> precisions;

  /// The precisions take time to read, and a pointwise op has no use for them.
  static Switches current(bool with_precisions = true);
  int64_t bits() const;
  bool operator==(const Switches&) const = default;
};

/// Those that decide how an op on a GPU computes.
struct GpuSwitches {
  runtime::cuda::Precision precision;
  bool uses_cudnn = true;

  static GpuSwitches current();
  int64_t bits() const {
    return (precision.tf32_matmuls ? 1 : 0) | (precision.tf32_convolutions ? 2 : 0) |
           (precision.deterministic ? 4 : 0) | (uses_cudnn ? 8 : 0);
  }
};

/// While it lives, the process has these switches. That changes nothing unless the host code has changed them
/// since.
class ImposedSwitches {
 public:
  explicit ImposedSwitches(const Switches& wanted);
  ImposedSwitches(const ImposedSwitches&) = delete;
  ImposedSwitches& operator=(const ImposedSwitches&) = delete;
  ~ImposedSwitches();

 private:
  Switches wanted_;
  Switches found_;
};

/// While it lives, ops go straight to their kernels.
struct KernelsOnly : c10::impl::ForceDispatchKeyGuard {
  KernelsOnly()
      : ForceDispatchKeyGuard(
            c10::default_included_set,
            c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView) {}
};

}  // namespace braze::internal
