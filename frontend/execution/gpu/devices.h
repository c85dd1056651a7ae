#pragma once

#include <c10/core/Stream.h>

#include "runtime/cuda/device.h"

namespace braze::internal {

/// Of a usable GPU. It lasts as long as the process.
runtime::cuda::Device& device_for(c10::Device gpu);

inline CUstream handle_of(c10::Stream stream) { return static_cast<CUstream>(stream.native_handle()); }

}  // namespace braze::internal
