#pragma once

#include "frontend/replay/observation.h"

// Adam's bias corrections are the only numbers that may change from one replay to the next.
namespace braze::internal {

/// The last op of Adam's update, `parameter.addcdiv_(...)`, wherever a program has one.
class Updates {
 public:
  enum class Outcome : uint8_t { Absent, Found, Unusual };

  explicit Updates(const Observation& observation);

  /// Fills in the positions of the step's numbers, if they have the values that its count gives.
  Outcome locate_numbers(const Place& parameter, std::span<const at::Tensor> inputs, AdamStep& step) const;

 private:
  const Observation& observation_;
  std::vector<const RecordedOp*> ops_;
  /// Positions in the record, by the cell and offset that they write.
  std::multimap<std::pair<size_t, int64_t>, size_t> by_target_;
};

/// A count in a tensor must have been advanced already. One in an integer is taken to be `ahead` steps
/// further.
void set_numbers(const AdamStep& step, std::span<const at::Tensor> inputs, int64_t ahead,
                 std::span<Number> numbers);

}  // namespace braze::internal
