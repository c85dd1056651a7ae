#include "frontend/patterns/draws.h"

#include "frontend/lowering/dropout.h"

namespace braze::internal {

std::optional<ir::Size> usual_increment(const RecordedOp& op, const Draw& draw) {
  constexpr int64_t kWordsPerCounter = 4;
  constexpr int64_t kWarp = 32;
  const TensorRef& input = op.arguments.front().tensors.front();
  if (op.info->is_fused_attention()) {
    const ir::Size heads = input.sizes[0] * input.sizes[1];
    if (op.info->name.find("flash") != std::string::npos) return heads * kWarp;
    return round_up(heads * input.sizes[2] * op.arguments[1].tensors.front().sizes[2], kWordsPerCounter);
  }
  // With fewer lanes, the next shape may have more.
  const ir::Size elements = ir::product(input.sizes);
  if (std::cmp_not_equal(draw.lanes * c10::elementSize(input.dtype), runtime::cuda::kWidestAccess) ||
      elements % draw.lanes != 0 || input.extent().high - input.extent().low + 1 != elements)
    return std::nullopt;
  return ceil_div(elements, dropout_threads(draw, elements) * kWordsPerCounter) * kWordsPerCounter;
}

}  // namespace braze::internal
