#pragma once

#include <map>
#include <set>

#include "frontend/patterns/pattern.h"

namespace braze::internal {

/// One number of a record, in each of its samples.
using Samples = ir::Dims;

/// Finds a size that has given values. Views ran on the host, so only their outcome is known; a wrong guess
/// costs another sample, never an answer.
class Guesser {
 public:
  /// A dim with one of the `freed` values is symbolic although it has not changed.
  Guesser(size_t sample_count, std::set<int64_t> freed) : symbols_(sample_count), freed_(std::move(freed)) {}

  /// With symbols whose values in each sample are given.
  explicit Guesser(std::vector<ir::Dims> symbols) : symbols_(std::move(symbols)) {}

  /// For each sample.
  const std::vector<ir::Dims>& symbols() const { return symbols_; }
  Samples values_of(ir::Size size) const;
  std::optional<ir::Size> find(ir::Sizes candidates, const Samples& values) const;

  // Each gives nothing where it takes a new symbol.
  std::optional<ir::Size> guess_dim(const Samples& values, int32_t slot) const;
  /// `inner` are the strides that would continue the tensor's smaller ones without a gap.
  std::optional<ir::Size> guess_stride(const Samples& values, int32_t slot, ir::Sizes inner) const;
  std::optional<ir::Size> guess_offset(const Samples& values, const TensorRef& tensor) const;

  /// Returns the size that the values have in terms of the new symbol.
  ir::Size add_symbol(const Samples& values, Pattern::Source& source);
  /// Returns the dim that first had these values, so that sizes which change together have one form.
  ir::Size note_dim(ir::Size size);
  void note_tensor(const TensorRef& tensor);

 private:
  /// What earlier tensors on a storage were like.
  struct Slot {
    ir::Shape dims;
    ir::Shape products;  ///< Of some dims of one tensor.
    ir::Shape strides;
  };

  const Slot& slot_at(int32_t slot) const;
  /// The simplest a * candidate + b for which `is_likely(a, b)`.
  std::optional<ir::Size> fit(ir::Sizes candidates, const Samples& values,
                              c10::function_ref<bool(int64_t, int64_t)> is_likely) const;

  std::vector<ir::Dims> symbols_;
  std::set<int64_t> freed_;
  std::map<Samples, ir::Size> dims_by_values_;
  ir::Shape dims_;
  std::map<int32_t, Slot> slots_;
};

inline bool is_steady(const Samples& values) {
  return std::ranges::count(values, values.front()) == std::ssize(values);
}

}  // namespace braze::internal
