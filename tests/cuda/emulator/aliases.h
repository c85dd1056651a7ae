#pragma once

#include <map>

#include <ATen/core/Tensor.h>

namespace braze::emulator {

/// CPU tensors in the memory of one op's tensors. They share a storage, or are one tensor, where those do.
class Aliases {
 public:
  /// Reaches the memory as a kernel would. Written tensors must come first, since their memory may move.
  at::Tensor of(const at::Tensor& tensor, bool is_written);
  /// Gives the written tensors any new shapes of their aliases.
  void write_back() const;
  /// The tensor that a CPU kernel's result stands for.
  at::Tensor on(c10::Device device, const at::Tensor& result);

 private:
  struct Pair {
    at::Tensor original;
    at::Tensor alias;
    const void* memory;
    bool is_written;
  };

  std::vector<Pair> pairs_;
  std::map<const c10::StorageImpl*, c10::Storage> on_host_;
  std::map<const c10::StorageImpl*, c10::Storage> on_device_;
};

/// Whether PyTorch's current stream of the device is being captured.
bool is_capturing(c10::Device device);
/// Puts an op's work into that capture.
void capture(c10::Device device, std::function<void()> work);
/// Runs the work that is queued on PyTorch's current stream of the device.
void wait_for_stream(c10::Device device);

}  // namespace braze::emulator
