#include "frontend/capture/site.h"

#include "frontend/support/gpu.h"

namespace braze::internal {

Site site_of(const OpInfo& op, c10::DispatchKeySet keys, Arguments arguments) {
  std::optional<c10::Device> target;
  if (op.device_argument && arguments[*op.device_argument].isDevice())
    target = arguments[*op.device_argument].toDevice();
  const bool targets_gpu = target && target->is_cuda();
  if (!keys.has_backend(c10::BackendComponent::CUDABit) && !targets_gpu) return {};

  Site site;
  if (targets_gpu) {
    // Without a usable GPU, LibTorch has to raise its error.
    if (!at::hasCUDA() || target->index() >= at::detail::getCUDAHooks().deviceCount()) return {};
    site.device = target->has_index() ? *target : current_gpu();
  }
  site.spans_devices = target && !targets_gpu;
  const uint64_t written = op.written_by(arguments);
  for_each_tensor(arguments, [&](const at::Tensor& tensor, size_t position) {
    if (tensor.is_cuda() && site.device.is_cpu()) site.device = tensor.device();
    const bool is_index = op.index && op.index->indices == position && arguments[position].isList();
    const bool can_upload =
        tensor.is_cpu() && (tensor.dim() == 0 || is_index) && !has_bit(written, position) && !target;
    if (!can_upload && (!tensor.is_cuda() || tensor.device() != site.device)) site.spans_devices = true;
  });
  return site;
}

}  // namespace braze::internal
