#include "frontend/execution/indices.h"

namespace braze::internal {
namespace {

template <typename Integer>
bool all_in(const IndexRange& range, const at::Tensor& indices) {
  const at::Tensor dense = indices.contiguous();
  const int64_t lowest = range.lowest.current();
  const int64_t size = range.size.current();
  return std::ranges::all_of(std::span(dense.const_data_ptr<Integer>(), dense.numel()), [&](int64_t value) {
    return (value >= lowest && value < size) || value == range.ignored;
  });
}

bool are_all_probabilities(const at::Tensor& labels) {
  const at::Tensor dense = labels.contiguous();
  const auto holds = [&]<typename Real>() {
    return std::ranges::all_of(std::span(dense.const_data_ptr<Real>(), dense.numel()),
                               [](double value) { return value >= 0 && value <= 1; });
  };
  switch (dense.scalar_type()) {
    case c10::kFloat:
      return holds.operator()<float>();
    case c10::kDouble:
      return holds.operator()<double>();
    case c10::kBFloat16:
      return holds.operator()<c10::BFloat16>();
    case c10::kHalf:
      return holds.operator()<c10::Half>();
    default:
      return false;
  }
}

}  // namespace

bool are_in_range(const at::Tensor& indices, const IndexRange& range) {
  if (range.are_probabilities) return are_all_probabilities(indices);
  if (indices.scalar_type() == c10::kInt) return all_in<int32_t>(range, indices);
  if (indices.scalar_type() == c10::kByte) return all_in<uint8_t>(range, indices);
  return indices.scalar_type() == c10::kLong && all_in<int64_t>(range, indices);
}

}  // namespace braze::internal
