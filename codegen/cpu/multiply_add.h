#pragma once

#include "codegen/emitter.h"
#include "ir/ops.h"

namespace braze::codegen {

/// sums + a * b, for vectors. With `terms`, each lane of the sums takes all the products in the same 32 bits
/// of the factors, whatever their type says.
Value multiply_add(Emitter& emit, std::optional<ir::Terms> terms, Value a, Value b, Value sums);

}  // namespace braze::codegen
