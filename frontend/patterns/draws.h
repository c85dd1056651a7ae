#pragma once

#include "frontend/record/record.h"

namespace braze::internal {

/// By how much an op of symbolic sizes should move its GPU's generator, if that is known for all of them.
std::optional<ir::Size> usual_increment(const RecordedOp& op, const Draw& draw);

}  // namespace braze::internal
