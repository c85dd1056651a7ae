#pragma once

#include "frontend/record/record.h"

namespace braze::internal {

/// Where a record parts from an earlier one.
struct Difference {
  size_t shared_ops = 0;
  std::string text;  ///< Empty if they are the same throughout, or if the earlier is not a variant of it.
};

/// `earlier` is that of the graph with this number.
Difference find_difference(const Record& record, const Record& earlier, int64_t number);

}  // namespace braze::internal
