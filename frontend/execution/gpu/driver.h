#pragma once

#include "frontend/execution/executable.h"

// All that needs NVIDIA's driver. A build without the CUDA toolkit has no_driver.cpp in its place.
namespace braze::internal {

/// Why Braze cannot compile for this GPU, or null. The other functions are only for one that it can.
const char* why_unusable(c10::Device gpu);
/// Whether the caller is capturing the stream into a CUDA graph of its own.
bool is_capturing(c10::Stream stream);
/// How many threads the GPU runs at once, in blocks of the given size.
int64_t resident_threads(c10::Device gpu, int64_t block_threads);

std::shared_ptr<Executable> compile_for_gpu(const CompileRequest& request);

}  // namespace braze::internal
