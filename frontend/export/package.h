#pragma once

#include "codegen/library/package.h"
#include "frontend/export/subject.h"

namespace braze::internal {

/// Captures one call as a graph, with the state that it starts from. Leaves the subject as it was.
codegen::Package package_of(const Subject& subject);

}  // namespace braze::internal
