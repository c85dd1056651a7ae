#pragma once

#include "frontend/record/record.h"

namespace braze::internal {

/// Whether the rules allow that argument, which holds sizes, to change.
bool may_vary(const OpInfo& op, size_t position);

/// A list that has every size of the op's results, whatever the symbols: the sizes of its arguments, and
/// those that its rule derives. Nothing if it has no rule. The scope is left assuming all that the op checks
/// besides equalities within this list.
std::optional<ir::Shape> possible_result_sizes(const RecordedOp& op);

}  // namespace braze::internal
