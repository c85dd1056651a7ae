#pragma once

#include "ir/access.h"

namespace braze::passes {

/// A concatenation, or a reshape that joins dims, passes through a temporary buffer in eager's layout. If the
/// written value has another dim innermost, this moves that dim inward in the buffer too, where every user of
/// the buffer allows it. Returns whether it has.
bool match_buffer_to_value(ir::WriteOp write);

}  // namespace braze::passes
