#pragma once

#include "frontend/capture/describe.h"

namespace braze::internal {

/// Where an op computes. One on a GPU may also read indices, and tensors without dims, from the host.
struct Site {
  c10::Device device = c10::kCPU;
  bool spans_devices = false;
};

Site site_of(const OpInfo& op, c10::DispatchKeySet keys, Arguments arguments);

}  // namespace braze::internal
