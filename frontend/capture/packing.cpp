#include "frontend/capture/packing.h"

#include "frontend/capture/dispatch.h"
#include "frontend/capture/recorder.h"
#include "frontend/record/scan.h"

namespace braze::internal {
namespace {

using at::Tensor;
using ir::Dims;

/// For each number from zero on, how many of the descending `counts` exceed it. This turns lengths into batch
/// sizes, and back.
Dims conjugate(const Dims& counts) {
  Dims exceeding(counts.front());
  for (const int64_t count : counts) {
    for (int64_t i = 0; i < count; ++i) ++exceeding[i];
  }
  return exceeding;
}

/// Where the packed rows lie among the padded ones.
Tensor positions_of(const Dims& batch_sizes, int64_t step_stride, int64_t batch_stride) {
  Dims positions;
  for (int64_t step = 0; step < std::ssize(batch_sizes); ++step) {
    for (int64_t row = 0; row < batch_sizes[step]; ++row)
      positions.push_back((step * step_stride) + (row * batch_stride));
  }
  return host_tensor(positions);
}

}  // namespace

bool suits_substitutes(const Tensor& tensor) {
  return is_plain_on_cpu(tensor) && tensor.numel() > 0 && !tensor._fw_grad(0).defined();
}

Dims read_counts(const Tensor& counts) {
  Recorder* recorder = Recorder::current();
  if (recorder == nullptr || !recorder->duties().defers || !is_plain_on_cpu(counts) || counts.dim() != 1 ||
      counts.scalar_type() != c10::kLong)
    return {};
  recorder->before_reading_sizes(counts);
  const OwnAccess own;
  const auto values = counts.accessor<int64_t, 1>();
  Dims copy(values.size(0));
  for (int64_t i = 0; i < std::ssize(copy); ++i) copy[i] = values[i];
  return copy;
}

Tensor host_tensor(const Dims& values) {
  const c10::impl::ExcludeDispatchKeyGuard off(kRecorderKey);
  return at::tensor(values, at::dtype(c10::kLong));
}

bool pack_by_positions(torch::jit::Stack& stack) {
  const Arguments arguments = torch::jit::last(stack, 3);
  const Tensor& padded = arguments[0].toTensor();
  const bool is_batch_first = arguments[2].toBool();
  if (!suits_substitutes(padded) || padded.dim() < 2) return false;
  const int64_t steps = padded.size(is_batch_first ? 1 : 0);
  const int64_t batch = padded.size(is_batch_first ? 0 : 1);
  const Dims lengths = read_counts(arguments[1].toTensor());
  if (std::ssize(lengths) != batch || lengths.front() > steps || lengths.back() <= 0 ||
      !std::ranges::is_sorted(lengths, std::greater()))
    return false;
  const Dims batch_sizes = conjugate(lengths);
  const Tensor rows = padded.flatten(0, 1).index_select(
      0, is_batch_first ? positions_of(batch_sizes, 1, steps) : positions_of(batch_sizes, batch, 1));
  torch::jit::drop(stack, arguments.size());
  torch::jit::push(stack, rows, host_tensor(batch_sizes));
  return true;
}

bool pad_by_positions(torch::jit::Stack& stack) {
  const Arguments arguments = torch::jit::last(stack, 5);
  const Tensor& rows = arguments[0].toTensor();
  if (!suits_substitutes(rows) || rows.dim() < 1) return false;
  const Dims batch_sizes = read_counts(arguments[1].toTensor());
  const int64_t steps = arguments[4].toInt() > 0 ? arguments[4].toInt() : std::ssize(batch_sizes);
  if (batch_sizes.empty() || steps < std::ssize(batch_sizes) ||
      !scan::are_batch_sizes(batch_sizes, batch_sizes.front(), rows.size(0)))
    return false;
  // Autocast has a rule for index_copy, and none for the op that this stands for.
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const int64_t batch = batch_sizes.front();
  Dims shape = rows.sizes().vec();
  shape.front() = steps * batch;
  const Tensor flat = at::full(shape, arguments[3].toScalar(), rows.options())
                          .index_copy(0, positions_of(batch_sizes, batch, 1), rows);
  shape.front() = batch;
  shape.insert(shape.begin(), steps);
  Tensor padded = at::_unsafe_view(flat, shape);
  if (arguments[2].toBool()) padded = padded.transpose(0, 1);
  torch::jit::drop(stack, arguments.size());
  torch::jit::push(stack, padded, host_tensor(conjugate(batch_sizes)));
  return true;
}

}  // namespace braze::internal
