#pragma once

#include "frontend/record/op_info.h"
#include "frontend/support/gpu.h"
#include "frontend/support/switches.h"
#include "ir/index.h"

// What a call did, as plain data.
namespace braze::internal {

/// A tensor as a record knows it. Storages are numbered as slots, in the order in which ops meet them.
struct TensorRef {
  static constexpr int32_t kEmpty = -1;      ///< The slot of a tensor without elements.
  static constexpr int32_t kUndefined = -2;  ///< The slot of an undefined tensor.

  int32_t slot = kUndefined;
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  ir::Shape sizes;
  /// The offset counts from where the slot was first seen, so that batches cut from one tensor look alike.
  ir::Linear placement;
  c10::Device device = c10::kCPU;

  bool has_data() const { return slot >= 0; }
  ir::Interval extent() const { return placement.range(sizes); }
  /// With its current sizes. Element `origin` of the storage has offset 0.
  at::Tensor on(c10::Storage storage, int64_t origin) const;
};

/// The value of a scalar in one call.
union Number {
  double real;
  int64_t integer;
};

/// An argument or a result of an op.
struct Item {
  enum class Kind : uint8_t { Constant, Number, Tensor, TensorList, OptionalTensorList, SameAsArgument };

  Kind kind = Kind::Constant;
  c10::IValue constant;  ///< For a Number, an example, which tells its type.
  bool wrapped = false;  ///< Whether the op takes this scalar as a tensor.
  size_t position = 0;   ///< Among the numbers of the call, or among the arguments.
  std::vector<TensorRef> tensors;
  ir::Shape sizes;  ///< The integers of a Constant that the op takes as sizes.

  /// The constant, with those at their current values.
  c10::IValue current() const;
};

/// The values that one of an op's index tensors may have.
struct IndexRange {
  size_t item = 0;  ///< Its place, if the op takes a list of them.
  ir::Size lowest;
  ir::Size size;
  std::optional<int64_t> ignored;
  bool are_probabilities = false;
};

/// What a deferred op takes from its GPU's generator, at the moment when it is called. The seed and the
/// offset become numbers of the call.
struct Draw {
  size_t seed_number = 0;
  ir::Size increment;
  /// For a dropout whose mask Braze can reproduce: the most threads that LibTorch's kernel has, and the
  /// elements that each takes at a time.
  int64_t most_threads = 0;
  int64_t lanes = 0;

  size_t offset_number() const { return seed_number + 1; }
  RandomState state_in(std::span<const Number> numbers) const;
  void store(RandomState state, std::span<Number> numbers) const;
  bool operator==(const Draw&) const = default;
};

struct RecordedOp {
  const OpInfo* info = nullptr;
  std::vector<Item> arguments;
  std::vector<Item> results;
  ir::Shape result_bytes;  ///< The storage size of each new slot among the results.
  uint64_t written = 0;
  bool grad_mode = false;
  bool in_backward = false;
  bool updates_parameter = false;
  Switches switches;
  /// All ops of a record have the same device, and the same switches for it.
  c10::Device device = c10::kCPU;
  GpuSwitches gpu_switches;
  std::optional<Draw> draw;
  /// For the indices that had values, and were in range, when it was called.
  std::vector<IndexRange> checked_indices;

  /// Calls `visit(tensor)` for each argument and result that has data.
  void for_each_tensor(c10::function_ref<void(const TensorRef&)> visit) const;
  /// The same for the arguments that it changes.
  void for_each_written(c10::function_ref<void(const TensorRef&)> visit) const;
  /// Calls `visit(slot, storage_bytes)` for each slot that it creates.
  void for_each_result(c10::function_ref<void(int32_t, ir::Size)> visit) const;
  /// Replaces each size, stride and offset.
  void transform_sizes(c10::function_ref<ir::Size(ir::Size)> transform);
};

/// As LibTorch takes them.
inline c10::DimVector current_dims(ir::Sizes sizes) {
  c10::DimVector dims;
  for (const ir::Size size : sizes) dims.push_back(size.current());
  return dims;
}

/// The ops between two flushes. Records that start alike share their first ops.
using Record = std::vector<const RecordedOp*>;

}  // namespace braze::internal
