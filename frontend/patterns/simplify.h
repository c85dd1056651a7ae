#pragma once

#include "frontend/patterns/guesser.h"

namespace braze::internal {

/// A record may meet the rows of a matmul, batch times length, before it meets those two. The compiler can
/// fuse across a reshape only if it knows that. This fills in the pattern's simplified ops, and has its last
/// step check what they count on.
void simplify_symbols(Pattern& pattern, const Guesser& guesser);

}  // namespace braze::internal
