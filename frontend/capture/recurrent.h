#pragma once

#include "frontend/record/op_info.h"
#include "frontend/record/scan.h"

namespace braze::internal {

/// The substitute for `aten::lstm` and its kin: a scan for each layer and direction.
bool run_by_layers(scan::Cell cell, bool is_packed, torch::jit::Stack& stack);

}  // namespace braze::internal
