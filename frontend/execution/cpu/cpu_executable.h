#pragma once

#include "frontend/execution/executable.h"

namespace braze::internal {

std::shared_ptr<Executable> compile_for_cpu(const CompileRequest& request);

}  // namespace braze::internal
