#pragma once

#include "frontend/record/op_info.h"

namespace braze::internal {

/// It lasts as long as the process.
const OpInfo& op_info(const c10::OperatorHandle& op);

}  // namespace braze::internal
