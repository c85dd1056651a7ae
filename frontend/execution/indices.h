#pragma once

#include "frontend/record/record.h"

namespace braze::internal {

bool are_in_range(const at::Tensor& indices, const IndexRange& range);

}  // namespace braze::internal
