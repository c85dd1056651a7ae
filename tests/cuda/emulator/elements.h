#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <library_types.h>

#include "tests/cuda/emulator/device.h"

namespace braze::emulator {

/// Floats of any width in device memory.
struct Elements {
  size_t item_bytes() const {
    const size_t wide = type == CUDA_R_64F ? 8 : 4;
    return type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : wide;
  }
  bool fit(int64_t count) const {
    return reinterpret_cast<uintptr_t>(data) % item_bytes() == 0 &&
           Device::instance().holds(data, count * item_bytes());
  }

  double operator[](int64_t i) const {
    if (type == CUDA_R_16F) return static_cast<const _Float16*>(data)[i];
    if (type == CUDA_R_16BF)
      return std::bit_cast<float>(uint32_t{static_cast<const uint16_t*>(data)[i]} << 16);
    return type == CUDA_R_32F ? static_cast<const float*>(data)[i] : static_cast<const double*>(data)[i];
  }

  void set(int64_t i, double value) const {
    void* target = const_cast<void*>(data);
    const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    if (type == CUDA_R_16F) static_cast<_Float16*>(target)[i] = static_cast<_Float16>(value);
    if (type == CUDA_R_16BF)
      static_cast<uint16_t*>(target)[i] =
          std::isnan(value) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    if (type == CUDA_R_32F) static_cast<float*>(target)[i] = static_cast<float>(value);
    if (type == CUDA_R_64F) static_cast<double*>(target)[i] = value;
  }

  const void* data = nullptr;
  cudaDataType_t type = CUDA_R_32F;
};

inline double to_tf32(double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::isnan(value) ? value : std::bit_cast<float>((bits + 0x1000) & ~uint32_t{0x1FFF});
}

/// Both libraries offer three algorithms, of which the last is the quickest. It has one more kernel than the
/// others, and a larger workspace.
inline constexpr int kQuickAlgorithm = 2;
inline size_t workspace_bytes_of(int algorithm) { return algorithm == kQuickAlgorithm ? 3000 : 1000; }

struct LibraryCall {
  std::string name;
  int algorithm = 0;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  int64_t bytes = 0;     ///< Of its operands.
  unsigned cluster = 0;  ///< The blocks that its kernel needs together.
};

/// The workspace is spoiled. Each run counts under the name, and for the quickest under "quick" and the name.
inline CUresult enqueue_algorithm(CUstream stream, const LibraryCall& call,
                                  const std::function<void()>& compute) {
  Device& device = Device::instance();
  const bool is_quick = call.algorithm == kQuickAlgorithm;
  if (is_quick) ATTEMPT(device.enqueue(stream, {[] {}}));
  const auto run = [=, &device, gpu = Device::current_gpu()] {
    ++device.counts[call.name];
    device.counts["bytes"] += call.bytes;
    if (is_quick) ++device.counts["quick " + call.name];
    if (!device.holds(call.workspace, call.workspace_bytes, gpu))
      return device.fault("a " + call.name + " runs after its workspace was freed");
    if (device.is_on("dry")) return;
    std::memset(call.workspace, 0xFF, call.workspace_bytes);
    compute();
  };
  return device.enqueue(
      stream, {run, Work::Kind::Kernel, is_quick ? 40.0 : 100.0 + (20 * call.algorithm), call.cluster});
}

}  // namespace braze::emulator
