#include "frontend/lowering/amx.h"

namespace braze::internal {
namespace {

/// These wait for memory, whatever multiplies them.
constexpr int64_t kFewRows = 8;

struct Product {
  std::string_view op;
  size_t position;  ///< Of a factor, whose last dim but one counts the rows.
};

// clang-format off
constexpr Product kProducts[] = {
    {"mm", 0}, {"bmm", 0}, {"_int_mm", 0}, {"addmm", 1}, {"baddbmm", 1}, {"addbmm", 1}, {"_addmm_activation", 1},
    {"_scaled_dot_product_flash_attention_for_cpu", 0}, {"_scaled_dot_product_flash_attention_for_cpu_backward", 0},
    {"_native_multi_head_attention", 0}, {"convolution", 0}, {"_convolution", 0}, {"convolution_backward", 0}};
// clang-format on

}  // namespace

const char* why_left_to_amx(const RecordedOp& op) {
  const std::string_view name = std::string_view(op.info->name).substr(op.info->name.find("::") + 2);
  const auto* product = std::ranges::find(kProducts, name, &Product::op);
  if (product == std::end(kProducts)) return nullptr;
  const TensorRef& factor = op.arguments[product->position].tensors.front();
  const bool is_narrow = c10::isReducedFloatingType(factor.dtype) || name == "_int_mm";
  const bool has_many_rows =
      name.find("convolution") != std::string_view::npos || factor.sizes.rbegin()[1].hint() > kFewRows;
  return is_narrow && has_many_rows ? "it has a kernel for this processor's AMX unit" : nullptr;
}

}  // namespace braze::internal
