#pragma once

#include "frontend/record/op_info.h"

// Some of LibTorch's ops consist of other ops for each length of their input. While the recorder is on, Braze
// runs them in a way of its own.
namespace braze::internal {

/// Null if the op has none.
Substitute substitute_for(const c10::OperatorName& op);

/// Has those ops try their substitutes before autograd sees them.
void register_substitutes();

}  // namespace braze::internal
