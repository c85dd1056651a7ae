#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace braze::internal {

struct Rule;

/// What the recorder does with an op.
enum class Treatment : uint8_t {
  Defer,          ///< Record it, and leave it pending.
  Inline,         ///< Run its kernel with the recorder on: it is made of other ops.
  InlineAsOnCpu,  ///< The same with the CPU's kernel, where that of the GPU is not.
  Metadata,       ///< Run it at once; it touches no data.
  Allocate,       ///< The same, and it returns uninitialised memory.
  Rebind,         ///< Run it at once; it puts a tensor on a storage that the host holds.
  Read,           ///< Run it at once, after the pending ops that it depends on: the host wants its answer.
  Compute,        ///< The same, for an op whose tensors cannot be promised in advance.
  Opaque,         ///< Run it at once, after all pending ops: it may touch anything.
};

/// An argument that holds positions along one dim of another, or a list of them for its dims from `dim` on.
struct IndexArgument {
  size_t indices = 0;
  size_t indexed = 0;
  int64_t dim = 0;
  std::optional<size_t> dim_argument;
  std::optional<size_t> ignored_argument;
  bool wraps = false;              ///< Whether negative positions count from the end.
  bool are_probabilities = false;  ///< Labels from 0 to 1, in place of positions.
};

/// Runs an op, whose arguments are on the stack, as other ops. Returns false, having done nothing, if the
/// case is better left to LibTorch.
using Substitute = bool (*)(torch::jit::Stack& stack);

/// What is known of an op before any call of it.
struct OpInfo {
  c10::OperatorHandle handle;
  std::string name;  ///< Without the overload: "aten::add".
  Treatment treatment = Treatment::Defer;
  const char* reason = "";  ///< Why it is not deferred.
  const Rule* rule = nullptr;
  Substitute substitute = nullptr;
  size_t argument_count = 0;
  /// Bit i is set if argument i is written, is a Scalar, or holds sizes.
  uint64_t written = 0;
  uint64_t scalars = 0;
  uint64_t sizes = 0;
  bool numbers_vary = false;  ///< Whether its numbers can be run-time arguments of a program.
  bool updates_statistics = false;
  bool is_factory = false;  ///< Whether it takes no tensor.
  bool may_take_masks = false;
  bool has_value_dependent_shape = false;  ///< With masks, if it may take them.
  bool ends_host_fill = false;             ///< torch.tensor() calls it once it has written its values.
  bool ends_adam_update = false;
  bool is_pointwise = false;
  bool may_draw = false;  ///< Whether it is deferred although it may use its GPU's generator.
  std::optional<IndexArgument> index;
  std::optional<size_t> device_argument;
  std::shared_ptr<const OpInfo> on_gpu;  ///< Null unless it is treated in another way there.

  bool is_fused_attention() const {
    return name.starts_with("aten::_scaled_dot_product_") && rule != nullptr;
  }

  /// The written arguments of one call, with those that the schema does not declare.
  uint64_t written_by(c10::ArrayRef<c10::IValue> arguments) const {
    constexpr uint64_t kRunningStatistics = 0b11000;
    constexpr size_t kTraining = 5;
    return updates_statistics && arguments[kTraining].toBool() ? written | kRunningStatistics : written;
  }
};

/// An op that LibTorch computes, and why.
struct Fallback {
  const OpInfo* op = nullptr;
  std::string reason;
};

constexpr bool has_bit(uint64_t bits, size_t position) {
  return position < 64 && (bits >> position & 1) != 0;
}

}  // namespace braze::internal
